//! Fetches one page, and tells which comes next.

use bytes::Bytes;
use pipeyard_net::http::{Client, Request, Response, StatusCode, Url, header, parse_url, shown};
use pipeyard_plugin::{Context, Error, Host, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    json,
    link::{self, SavedLink, Secrets},
    options::{Options, Pagination},
};
use crate::{digest, hex};

/// Query parameters with these in their names are credentials, which may change while the listing stays the same.
const CREDENTIAL_WORDS: [&str; 6] = ["key", "token", "secret", "password", "auth", "sig"];

/// Which page to ask for. `L` is how a link is held.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place<L = Url> {
    First,
    Link(L),
    Cursor(String),
    /// A page number or an offset.
    Number(u64),
}

pub struct Page {
    pub records: Vec<Bytes>,
    pub next: Option<Place>,
}

pub enum Fetched {
    Page(Page),
    /// The server does not know this page, as happens when a cursor expires.
    Unknown(StatusCode, Error),
}

pub struct Pages {
    pub options: Options,
    client: Client,
    url: Url,
    secrets: Secrets,
}

impl Pages {
    pub fn new(options: &Options, host: &Host) -> Result<Self> {
        let url = parse_url(&options.url)?;
        let (client, secrets) = (Client::new(&url, &options.http, host)?, Secrets::of(&url, &options.http));
        Ok(Self { options: options.clone(), client, url, secrets })
    }

    pub fn location(&self) -> String {
        shown(&self.url)
    }

    /// Differs when a saved place may be one in another listing.
    pub fn fingerprint(&self) -> String {
        let is_credential = |name: &str| CREDENTIAL_WORDS.iter().any(|word| name.to_lowercase().contains(word));
        let query: Vec<_> = self.url.query_pairs().filter(|(name, _)| !is_credential(name)).collect();
        let Options { body, records_path, pagination, .. } = &self.options;
        hex(digest(serde_json::json!([query, body, records_path, pagination]).to_string().as_bytes()))
    }

    pub fn save(&self, place: &Place) -> Place<SavedLink> {
        match place {
            Place::First => Place::First,
            Place::Link(link) => Place::Link(self.secrets.save(link)),
            Place::Cursor(cursor) => Place::Cursor(cursor.clone()),
            Place::Number(number) => Place::Number(*number),
        }
    }

    pub fn restore(&self, saved: Place<SavedLink>) -> Option<Place> {
        Some(match saved {
            Place::First => Place::First,
            Place::Link(link) => Place::Link(self.secrets.restore(&link)?),
            Place::Cursor(cursor) => Place::Cursor(cursor),
            Place::Number(number) => Place::Number(number),
        })
    }

    /// The page number or offset of a place, where pages are counted and it is known.
    fn number(&self, place: &Place) -> Option<u64> {
        let pagination = self.options.pagination.as_ref()?;
        let (start, default) = match *pagination {
            Pagination::Page { start, .. } => (start, None),
            Pagination::Offset { start, .. } => (start, Some(0)),
            _ => return None,
        };
        let in_url = || self.url.query_pairs().find(|(name, _)| Some(&**name) == pagination.param())?.1.parse().ok();
        if let Place::Number(number) = place { Some(*number) } else { start.or_else(in_url).or(default) }
    }

    pub fn url_of(&self, place: &Place) -> Url {
        let value = match place {
            Place::Link(link) => return link.clone(),
            Place::Cursor(cursor) => Some(cursor.clone()),
            _ => self.number(place).map(|number| number.to_string()),
        };
        match self.options.pagination.as_ref().and_then(Pagination::param).zip(value) {
            Some((param, value)) => link::with_param(&self.url, param, &value),
            None => self.url.clone(),
        }
    }

    pub fn fetch(&self, place: &Place) -> Result<Fetched> {
        match (&self.options.pagination, place) {
            (Some(Pagination::Page { .. }), &Place::Number(number @ 1..)) => return self.fetch_later_page(number),
            (Some(Pagination::Page { .. }), _) if self.number(place).is_none() => {}
            _ => return self.fetch_one(place),
        }
        // Some servers count from 0. There, the page that comes without a number is not page 1, but the one before.
        Ok(match (self.fetch_one(place)?, self.fetch_one(&Place::Number(1))?) {
            (Fetched::Page(first), Fetched::Page(one)) if first.records.is_empty() || first.records == one.records => {
                Fetched::Page(one)
            }
            (Fetched::Page(first), _) if !first.records.is_empty() => Fetched::Page(first),
            (_, one) => one,
        })
    }

    /// Many servers answer 404 after their last page. One that has lost the whole listing must not pass for that.
    fn fetch_later_page(&self, number: u64) -> Result<Fetched> {
        let fetched = self.fetch_one(&Place::Number(number))?;
        if matches!(fetched, Fetched::Unknown(StatusCode::NOT_FOUND, _))
            && self.options.more_path.is_none()
            && matches!(self.fetch_one(&Place::Number(number - 1))?, Fetched::Page(_))
        {
            return Ok(Fetched::Page(Page { records: Vec::new(), next: None }));
        }
        Ok(fetched)
    }

    fn fetch_one(&self, place: &Place) -> Result<Fetched> {
        let mut request = Request::new(self.options.method().into(), self.url_of(place));
        request.headers.insert(header::ACCEPT, header::HeaderValue::from_static("application/json, */*;q=0.5"));
        request = match &self.options.body {
            None => request,
            Some(Value::String(text)) => request.with_body("text/plain; charset=utf-8", text.clone()),
            Some(json) => request.with_body("application/json", json.to_string()),
        };
        self.client.exchange(&request, |response| {
            if matches!(response.status().as_u16(), 400 | 404 | 410 | 422) {
                return Ok(Fetched::Unknown(response.status(), Error::new(response.complaint())));
            }
            let mut response = response.success()?;
            let body = response.bytes(self.options.max_response_bytes).map_err(|error| match error.kind() {
                pipeyard_plugin::ErrorKind::Failed => {
                    Error::new(format!("{error}; ask for smaller pages, or raise `maxResponseBytes`"))
                }
                _ => error,
            })?;
            self.read(place, &response, &body).context(|| shown(response.url())).map(Fetched::Page)
        })
    }

    fn read(&self, place: &Place, response: &Response, body: &Bytes) -> Result<Page> {
        let documents = if response.status() == StatusCode::NO_CONTENT { Vec::new() } else { json::documents(body)? };
        let mut records = Vec::new();
        for document in &documents {
            let found = document.records(&self.options.records_path)?;
            records.extend(found.into_iter().map(|record| body.slice_ref(record)));
        }
        let next = self.next(place, response, documents.last(), records.len())?;
        Ok(Page { records, next })
    }

    fn next(
        &self,
        place: &Place,
        response: &Response,
        body: Option<&json::Opened>,
        count: usize,
    ) -> Result<Option<Place>> {
        let Some(pagination) = &self.options.pagination else { return Ok(None) };
        let more = match (&self.options.more_path, body) {
            (Some(path), Some(body)) => Some(!matches!(body.required(path, "morePath")?, b"false" | b"null")),
            _ => None,
        };
        if more == Some(false) {
            return Ok(None);
        }
        let token = |path: &str| {
            let value = body.and_then(|body| body.at(path));
            // Many servers leave it out on the last page, so a misspelt path would pass for a short listing.
            if value.is_none() && *place == Place::First && count > 0 && self.options.poll_interval_ms.is_none() {
                log::warn!("{} has nothing at `{path}`, so its first page is taken for its last", self.location());
            }
            value.map_or(Ok(None), json::token)
        };
        let follow = |link: Option<&str>| link.map(|link| response.resolve(link).map(Place::Link)).transpose();
        let counted = |step: u64| self.number(place).unwrap_or(0).checked_add(step).map(Place::Number);
        let next = match pagination {
            Pagination::LinkHeader {} => {
                let headers = response.headers().get_all(header::LINK).iter();
                let headers: Vec<_> = headers.map(|header| String::from_utf8_lossy(header.as_bytes())).collect();
                follow(headers.iter().find_map(|header| link::next_in_header(header)))?
            }
            Pagination::NextUrl { path } => follow(token(path)?.as_deref())?,
            Pagination::Cursor { path, .. } => token(path)?.map(Place::Cursor),
            Pagination::Page { .. } => counted(1).filter(|_| count > 0 || more.is_some()),
            Pagination::Offset { .. } => counted(count as u64).filter(|_| count > 0),
        };
        if next.is_none() && more.is_some() {
            return Err(Error::new("the value at `morePath` promises more, but `pagination` finds no next page"));
        }
        Ok(next)
    }
}
