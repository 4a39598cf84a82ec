//! Update requests in version 2 of javabin, the format of Solr's own client. Requests may follow each other in one
//! body.
//!
//! JSON will not do. Where a schema has a catch-all field, Solr takes `{"set": …}` for a child document with a field
//! `set`, and replaces the document that it should have updated. XML cannot carry every character.

const VERSION: u8 = 2;
const LONG: u8 = 7;
const FLOAT: u8 = 8;
const MAP: u8 = 10;
const ITERATOR: u8 = 14;
const END: u8 = 15;
const DOCUMENT: u8 = 16;
// These have room for a small size in their low bits.
const TEXT: u8 = 1 << 5;
const LIST: u8 = 4 << 5;
const NAMED_LIST: u8 = 6 << 5;
const SIZE_BITS: u8 = 0x1f;

pub type Document = Vec<(String, Value)>;

pub enum Value {
    Text(String),
    Long(i64),
    List(Vec<Value>),
    /// An atomic update of one field.
    Set(Box<Value>),
    Child(Document),
}

#[derive(Default)]
pub struct Body(pub Vec<u8>);

impl Body {
    /// Solr adds the documents first, and then deletes what matches the queries.
    pub fn request(&mut self, documents: &[Document], deletions: &[String], commit_within: i32) {
        self.0.push(VERSION);
        self.sized(NAMED_LIST, 3);
        self.text("params");
        self.sized(NAMED_LIST, 1);
        self.text("commitWithin");
        self.text(&commit_within.to_string());
        self.text("delByQ");
        self.sized(LIST, deletions.len());
        deletions.iter().for_each(|query| self.text(query));
        self.text("docs");
        self.0.push(ITERATOR);
        documents.iter().for_each(|document| self.document(document));
        self.0.push(END);
    }

    fn document(&mut self, fields: &Document) {
        self.sized(DOCUMENT, fields.len());
        // A boost, which Solr no longer uses.
        self.0.push(FLOAT);
        self.0.extend(1f32.to_be_bytes());
        for (name, value) in fields {
            self.text(name);
            self.value(value);
        }
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Text(text) => self.text(text),
            Value::Long(number) => self.0.extend([LONG].into_iter().chain(number.to_be_bytes())),
            Value::List(items) => {
                self.sized(LIST, items.len());
                items.iter().for_each(|item| self.value(item));
            }
            Value::Set(value) => {
                self.sized(MAP, 1);
                self.text("set");
                self.value(value);
            }
            Value::Child(document) => self.document(document),
        }
    }

    fn text(&mut self, text: &str) {
        self.sized(TEXT, text.len());
        self.0.extend_from_slice(text.as_bytes());
    }

    fn sized(&mut self, tag: u8, size: usize) {
        let room = if tag > SIZE_BITS { usize::from(SIZE_BITS) } else { 0 };
        self.0.push(tag | size.min(room) as u8);
        let Some(mut rest) = size.checked_sub(room) else { return };
        while rest > 0x7f {
            self.0.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.0.push(rest as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_spill_out_of_their_tag() {
        let sized = |tag, size| {
            let mut body = Body::default();
            body.sized(tag, size);
            body.0
        };
        assert_eq!([sized(TEXT, 30), sized(TEXT, 31), sized(TEXT, 159)], [&[0x3e][..], &[0x3f, 0], &[0x3f, 0x80, 1]]);
        assert_eq!([sized(DOCUMENT, 0), sized(DOCUMENT, 40)], [[16, 0], [16, 40]]);
    }
}
