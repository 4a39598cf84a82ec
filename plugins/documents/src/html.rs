//! HTML and XHTML, from a stream of tokens: no tree is built, so depth costs nothing.

use encoding_rs::Encoding;
use html5gum::{
    Span, State, Tokenizer,
    emitters::callback::{CallbackEmitter, CallbackEvent},
};
use pipeyard_plugin::Result;

use crate::{
    charset,
    output::Output,
    properties::{self, Properties},
    writer::Writer,
};

pub fn parse(bytes: &[u8], essence: &str, claimed: Option<&'static Encoding>, out: &mut Output) -> Result<()> {
    let (text, encoding) = charset::decode(bytes, claimed.or_else(|| charset::declared_in_markup(bytes)));
    out.set_encoding(essence, encoding, "");
    out.properties.fill_from(write(&text, &mut out.text));
    Ok(())
}

/// Writes a page's text, and returns its title and `meta` tags.
pub fn write(html: &str, writer: &mut Writer) -> Properties {
    let mut page = Page { writer, state: PageState::default() };
    let emitter = CallbackEmitter::new(|event: CallbackEvent<'_>, _: Span<()>| page.take(event));
    let mut tokenizer = Tokenizer::new_with_emitter(html, emitter);
    while let Some(Ok(Request::Switch(state))) = tokenizer.next() {
        tokenizer.set_state(state);
    }
    drop(tokenizer);
    page.end_code();
    page.writer.end_part();
    page.state.properties
}

enum Request {
    Switch(State),
    Stop,
}

struct Page<'a> {
    writer: &'a mut Writer,
    state: PageState,
}

#[derive(Default)]
struct PageState {
    properties: Properties,
    tag: Vec<u8>,
    attribute: Option<Attribute>,
    attributes: [String; 6],
    /// The element whose content is not shown, up to its end tag.
    hidden: Option<Vec<u8>>,
    title: String,
    code: Option<String>,
    /// The next number of each open list that has numbers.
    lists: Vec<Option<u32>>,
    /// The columns that the last cell covers beyond its own.
    spanned: usize,
    in_body: bool,
}

#[derive(Clone, Copy)]
enum Attribute {
    Href,
    Name,
    Content,
    Lang,
    Start,
    Colspan,
}

impl Page<'_> {
    fn take(&mut self, event: CallbackEvent) -> Option<Request> {
        let state = &mut self.state;
        match event {
            CallbackEvent::OpenStartTag { name } => {
                name.clone_into(&mut state.tag);
                state.attributes.iter_mut().for_each(String::clear);
            }
            CallbackEvent::AttributeName { name } => {
                state.attribute = match name {
                    b"href" => Some(Attribute::Href),
                    b"name" | b"property" => Some(Attribute::Name),
                    b"content" => Some(Attribute::Content),
                    b"lang" => Some(Attribute::Lang),
                    b"start" => Some(Attribute::Start),
                    b"colspan" => Some(Attribute::Colspan),
                    _ => None,
                }
            }
            CallbackEvent::AttributeValue { value } => {
                state.attributes[state.attribute? as usize] = String::from_utf8_lossy(value).into();
            }
            CallbackEvent::CloseStartTag { self_closing } => {
                let tag = std::mem::take(&mut state.tag);
                let request = self.start(&tag, self_closing);
                self.state.tag = tag;
                return request;
            }
            CallbackEvent::EndTag { name } => self.end(name),
            CallbackEvent::String { value } => self.text(simdutf8::basic::from_utf8(value).ok()?),
            // XHTML's character data, which an HTML tokenizer takes for a comment.
            CallbackEvent::Comment { value } => {
                self.text(str::from_utf8(value.strip_prefix(b"[CDATA[")?).ok()?.trim_end_matches("]]"));
            }
            _ => {}
        }
        (self.state.in_body && self.writer.is_full()).then_some(Request::Stop)
    }

    fn text(&mut self, text: &str) {
        match (self.state.hidden.as_deref(), &mut self.state.code) {
            (Some(b"title"), _) => self.state.title.push_str(text),
            (Some(_), _) => {}
            (None, Some(code)) => code.extend(text.split('\0')),
            (None, None) => self.writer.flowing(text),
        }
    }

    fn start(&mut self, tag: &[u8], self_closing: bool) -> Option<Request> {
        let (state, writer) = (&mut self.state, &mut *self.writer);
        let attribute = |wanted: Attribute| state.attributes[wanted as usize].as_str();
        match tag {
            b"title" | b"script" | b"style" | b"iframe" | b"noembed" if !self_closing => {
                state.hidden.get_or_insert_with(|| tag.into());
                return Some(Request::Switch(match tag {
                    b"title" => State::RcData,
                    b"script" => State::ScriptData,
                    _ => State::RawText,
                }));
            }
            b"template" if !self_closing => _ = state.hidden.get_or_insert_with(|| tag.into()),
            _ if state.hidden.is_some() => {}
            b"html" => state.properties.add("dc:language", attribute(Attribute::Lang)),
            b"meta" => {
                if let Some(key) = meta_key(attribute(Attribute::Name)) {
                    state.properties.add(&key, attribute(Attribute::Content));
                }
            }
            b"body" => state.in_body = true,
            b"br" => match &mut state.code {
                Some(code) => code.push('\n'),
                None => writer.line_break(),
            },
            _ if state.code.is_some() => {}
            b"pre" if !self_closing => state.code = Some(String::new()),
            b"a" if !self_closing => writer.start_link(attribute(Attribute::Href)),
            [b'h', level @ b'1'..=b'6'] => writer.heading(usize::from(level - b'0')),
            b"ul" | b"menu" => state.lists.push(None),
            b"ol" => state.lists.push(Some(attribute(Attribute::Start).parse().unwrap_or(1))),
            b"li" => {
                let next = state.lists.last_mut().and_then(Option::as_mut);
                let number = next.map(|next| std::mem::replace(next, next.saturating_add(1)));
                writer.item(state.lists.len().saturating_sub(1), number);
            }
            b"table" => writer.start_table(),
            b"tr" => {
                state.spanned = 0;
                writer.start_row();
            }
            b"td" | b"th" => {
                writer.skip_cells(state.spanned + 1);
                state.spanned = attribute(Attribute::Colspan).parse::<usize>().unwrap_or(1).clamp(1, 1000) - 1;
            }
            _ => self.boundary(tag),
        }
        None
    }

    fn end(&mut self, tag: &[u8]) {
        let (state, writer) = (&mut self.state, &mut *self.writer);
        match tag {
            _ if state.hidden.is_some() => {
                state.hidden.take_if(|hidden| hidden == tag);
                let title = std::mem::take(&mut state.title);
                if !state.in_body && !state.properties.has(properties::TITLE) {
                    state.properties.add(properties::TITLE, &title.split_whitespace().collect::<Vec<_>>().join(" "));
                }
            }
            b"pre" => self.end_code(),
            _ if state.code.is_some() => {}
            b"a" => writer.end_link(),
            [b'h', b'1'..=b'6'] | b"li" => writer.paragraph(),
            b"ul" | b"ol" | b"menu" => {
                state.lists.pop();
                writer.paragraph();
            }
            b"table" => {
                state.spanned = 0;
                writer.end_table();
            }
            _ => self.boundary(tag),
        }
    }

    fn end_code(&mut self) {
        if let Some(code) = self.state.code.take() {
            self.writer.code(&code);
        }
    }

    fn boundary(&mut self, tag: &[u8]) {
        match tag {
            b"address" | b"article" | b"aside" | b"blockquote" | b"caption" | b"center" | b"dd" | b"details"
            | b"dialog" | b"div" | b"dl" | b"dt" | b"fieldset" | b"figcaption" | b"figure" | b"footer" | b"form"
            | b"header" | b"hr" | b"legend" | b"main" | b"nav" | b"p" | b"section" | b"summary" => {
                self.writer.end_block();
            }
            b"button" | b"img" | b"input" | b"label" | b"option" | b"text" | b"textarea" => self.writer.space(),
            _ => {}
        }
    }
}

/// Any other name gets a prefix, so that a page cannot set the keys that the pipeline relies on.
fn meta_key(name: &str) -> Option<String> {
    Some(match name.trim().to_ascii_lowercase().as_str() {
        "" => return None,
        "author" | "dc.creator" => properties::CREATOR.into(),
        "description" | "dc.description" => properties::DESCRIPTION.into(),
        "keywords" => properties::KEYWORDS.into(),
        "dcterms.created" => properties::CREATED.into(),
        "dcterms.modified" => properties::MODIFIED.into(),
        _ => format!("html:{}", name.trim()),
    })
}
