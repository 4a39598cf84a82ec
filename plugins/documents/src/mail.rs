//! E-mail. Of alternative bodies the HTML one is read, as in Tika; attachments go to the host as they were sent.

use std::borrow::Cow;

use mail_parser::{
    Address, Encoding, Message, MessageParser, MessagePart, MimeHeaders, PartType,
    decoders::{base64::base64_decode, quoted_printable::quoted_printable_decode},
};
use pipeyard_plugin::{Error, Result};

use crate::{
    charset, html,
    output::{ENCRYPTED, Embedded, Output},
    properties::{self, Properties},
};

pub fn parse(bytes: &[u8], out: &mut Output) -> Result<()> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let message = MessageParser::default().parse(bytes).ok_or_else(|| Error::new("it has no headers"))?;
    let outcome = read(&message, bytes, out);
    // Dropping messages within messages would recurse.
    let mut parts = message.parts;
    while let Some(part) = parts.pop() {
        if let PartType::Message(inner) = part.body {
            parts.extend(inner.parts);
        }
    }
    outcome
}

fn read(message: &Message, bytes: &[u8], out: &mut Output) -> Result<()> {
    read_headers(message, &mut out.properties);
    let enveloped = message.content_type().and_then(|kind| kind.attribute("smime-type")) == Some("enveloped-data");
    if enveloped || message.is_content_type("multipart", "encrypted") {
        return Err(Error::new(ENCRYPTED));
    }
    for part in message.html_bodies().filter(|part| part.is_text()) {
        let Some(body) = out.survive(content(part, bytes)) else { continue };
        let declared = charset::named_in(content_type(part).unwrap_or_default().as_bytes());
        match (&part.body, declared) {
            (PartType::Html(_), _) => {
                let declared = declared.or_else(|| charset::declared_in_markup(&body));
                html::write(&charset::decode(&body, declared).0, &mut out.text);
            }
            // The mail parser knows some character sets that browsers do not, such as UTF-7.
            (PartType::Text(text), None) if !text.contains('\u{fffd}') => out.text.block(text),
            _ => out.text.block(&charset::decode(&body, declared).0),
        }
    }
    let bodies: foldhash::HashSet<_> = message.html_body.iter().collect();
    for (id, part) in message.attachments.iter().filter_map(|id| Some((id, message.part(*id)?))) {
        if part.is_text() && bodies.contains(id) {
            continue;
        }
        let name = part.attachment_name().map(String::from);
        let inline = part.content_disposition().is_some_and(|disposition| disposition.is_inline());
        let embedded = if inline { Embedded::picture(name) } else { Embedded::attachment(name) };
        let embedded = Embedded { content_type: content_type(part), ..embedded };
        if !out.embed(embedded, |_| content(part, bytes).map(Cow::into_owned))? {
            break;
        }
    }
    Ok(())
}

fn read_headers(message: &Message, properties: &mut Properties) {
    let subject = message.subject().unwrap_or_default();
    properties.add(properties::TITLE, subject);
    properties.add(properties::SUBJECT, subject);
    if let Some(date) = message.date().filter(|date| date.is_valid()) {
        properties.add_time(properties::CREATED, date.to_timestamp());
    }
    let lists = [
        (properties::CREATOR, message.from()),
        ("message:from", message.from()),
        ("message:to", message.to()),
        ("message:cc", message.cc()),
        ("message:bcc", message.bcc()),
    ];
    for (key, list) in lists {
        for person in list.into_iter().flat_map(Address::iter) {
            match (person.name(), person.address()) {
                (Some(name), Some(address)) => properties.add(key, &format!("{name} <{address}>")),
                (name, address) => properties.add(key, name.or(address).unwrap_or_default()),
            }
        }
    }
    if let Some(sender) = message.from().and_then(Address::first) {
        properties.add("message:from-name", sender.name().unwrap_or_default());
        properties.add("message:from-email", sender.address().unwrap_or_default());
    }
    properties.add("dc:identifier", message.message_id().unwrap_or_default());
}

fn content_type(part: &MessagePart) -> Option<String> {
    let kind = part.content_type()?;
    let charset = kind.attribute("charset").map(|name| format!("; charset={name}")).unwrap_or_default();
    Some(format!("{}/{}{charset}", kind.ctype(), kind.subtype()?))
}

/// A part's own bytes. The mail parser keeps those only of binary parts, having converted the others.
fn content<'a>(part: &'a MessagePart, message: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    let sent = message.get(part.offset_body as usize..part.offset_end as usize);
    let content = match (&part.body, part.encoding) {
        (PartType::Binary(bytes) | PartType::InlineBinary(bytes), _) => Some(Cow::Borrowed(&**bytes)),
        (_, Encoding::None) => sent.map(Cow::Borrowed),
        (_, Encoding::Base64) => sent.and_then(base64_decode).map(Cow::Owned),
        (_, Encoding::QuotedPrintable) => {
            sent.and_then(quoted_printable_decode).map(Cow::Owned).or(Some(Cow::Borrowed(part.contents())))
        }
    };
    content.ok_or_else(|| Error::new("a part's transfer encoding is damaged"))
}
