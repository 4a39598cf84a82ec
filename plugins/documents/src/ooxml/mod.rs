//! DOCX, XLSX and PPTX: zip packages of XML parts, which are found through their relationships.

mod sheets;
mod story;
mod styles;

use foldhash::{HashMap, HashSet};
use pipeyard_plugin::{Context, Error, Result};

use self::{story::Story, styles::Styles};
use crate::{
    output::{Embedded, Output},
    properties,
    xml::{Event, Flow, Tag},
    zip::{self, Package},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    Excel,
    PowerPoint,
}

/// The kinds of related part that hold text, in the order in which they follow their owner's own.
const TEXT_PARTS: &[&str] = &[
    "drawing",
    "diagramData",
    "chart",
    "chartUserShapes",
    "footnotes",
    "endnotes",
    "header",
    "footer",
    "notesSlide",
    "comments",
    "slideLayout",
    "slideMaster",
];

pub fn parse(bytes: &[u8], kind: Kind, out: &mut Output) -> Result<()> {
    let package = Package::open(bytes)?;
    let root = Relationships::of(&package, "")?;
    for part in root.of_kind("core-properties").chain(root.of_kind("extended-properties")).filter(|p| package.has(p)) {
        let read = package.part(part).and_then(|source| out.properties.read_xml(source, property_key).context(|| part));
        out.survive(read);
    }
    let main = root.of_kind("officeDocument").next().ok_or_else(|| Error::new("it names no main part"))?;
    let related = Relationships::of(&package, main)?;
    let mut reader = Reader { package: &package, out, seen: HashSet::default(), styles: Styles::default() };
    match kind {
        Kind::Word => reader.document(main, &related)?,
        Kind::Excel => sheets::read(&mut reader, main, &related)?,
        Kind::PowerPoint => reader.presentation(main, &related)?,
    }
    // Word keeps imported HTML and RTF as they came, and shows them as part of the text.
    let imported: HashSet<_> = related.of_kind("aFChunk").collect();
    package.embed(out, |path, name| match path.rsplit('/').nth(1) {
        Some("media") => Some(Embedded::picture(name)),
        Some("embeddings") => Some(Embedded::object(name)),
        _ => imported.contains(path).then(|| Embedded::attachment(name)),
    })
}

fn property_key(tag: &Tag) -> Option<String> {
    let key = match tag.qualified_name().rsplit(':').next()? {
        "title" => properties::TITLE,
        "creator" => properties::CREATOR,
        "subject" => properties::SUBJECT,
        "description" => properties::DESCRIPTION,
        "keywords" => properties::KEYWORDS,
        "lastModifiedBy" => properties::LAST_AUTHOR,
        "created" => properties::CREATED,
        "modified" => properties::MODIFIED,
        "language" => "dc:language",
        "category" => "cp:category",
        "revision" => "cp:revision",
        "Pages" => properties::PAGES,
        "Application" => properties::APPLICATION,
        "Company" => properties::COMPANY,
        _ => return None,
    };
    Some(key.into())
}

struct Reader<'a, 'b> {
    package: &'a Package<'a>,
    out: &'a mut Output<'b>,
    seen: HashSet<String>,
    styles: Styles,
}

impl Reader<'_, '_> {
    fn document(&mut self, main: &str, related: &Relationships) -> Result<()> {
        if self.out.text.is_markdown() {
            self.styles = self.out.survive(Styles::read(self.package, related)).unwrap_or_default();
        }
        self.story(main, related, false)?;
        self.follow(related, 0);
        Ok(())
    }

    fn presentation(&mut self, main: &str, related: &Relationships) -> Result<()> {
        let mut slides = Vec::new();
        self.package.xml(main, |event| match event {
            Event::Start("sldId", tag) => {
                slides.extend(related.target(&tag));
                Flow::Continue
            }
            Event::End("sldIdLst") => Flow::Stop,
            _ => Flow::Continue,
        })?;
        self.out.properties.add(properties::PAGES, &slides.len().to_string());
        for slide in slides {
            self.part(slide, false, 0);
        }
        Ok(())
    }

    /// Writes a part and those that it leads to, each only once.
    fn part(&mut self, name: &str, is_template: bool, depth: usize) {
        if self.out.text.is_full() || !self.seen.insert(name.into()) {
            return;
        }
        let Some(related) = self.out.survive(Relationships::of(self.package, name)) else { return };
        let outcome = self.story(name, &related, is_template);
        self.out.survive(outcome);
        self.follow(&related, depth + 1);
    }

    fn follow(&mut self, related: &Relationships, depth: usize) {
        // The longest real chain is a sheet's drawing's chart's shapes.
        for kind in TEXT_PARTS.iter().filter(|_| depth < 4) {
            // A master leads to all its layouts, whether or not a slide uses them.
            if *kind == "slideLayout" && depth > 1 {
                continue;
            }
            for name in related.of_kind(kind).filter(|name| self.package.has(name)) {
                self.part(name, kind.starts_with("slide"), depth);
            }
        }
    }

    fn story(&mut self, name: &str, related: &Relationships, is_template: bool) -> Result<()> {
        let mut story = Story::new(&mut self.out.text, related, &mut self.styles, is_template);
        let outcome = self.package.xml(name, |event| story.take(event));
        self.out.text.end_part();
        outcome
    }
}

/// What one part refers to: other parts by their names, and anything else by its address.
#[derive(Default)]
struct Relationships {
    /// The last word of each one's type, and its target.
    all: Vec<(String, String)>,
    by_id: HashMap<String, usize>,
}

impl Relationships {
    fn of(package: &Package, part: &str) -> Result<Self> {
        let name = zip::resolve(part, &format!("_rels/{}.rels", part.rsplit('/').next().unwrap_or_default()));
        let mut related = Self::default();
        if !package.has(&name) {
            return Ok(related);
        }
        package.xml(&name, |event| {
            if let Event::Start("Relationship", tag) = event
                && let (Some(id), Some(kind), Some(target)) = (tag.get("Id"), tag.get("Type"), tag.get("Target"))
            {
                let kind = kind.rsplit('/').next().unwrap_or_default();
                let target = if kind == "hyperlink" { target.into() } else { zip::resolve(part, &target) };
                related.by_id.insert(id.into(), related.all.len());
                related.all.push((kind.into(), target));
            }
            Flow::Continue
        })?;
        Ok(related)
    }

    fn of_kind(&self, wanted: &str) -> impl Iterator<Item = &str> {
        self.all.iter().filter(move |(kind, _)| kind == wanted).map(|(_, target)| target.as_str())
    }

    /// What an element's `r:id` refers to.
    fn target(&self, tag: &Tag) -> Option<&str> {
        let (_, id) = tag.raw_attributes().find(|(name, _)| name.ends_with(":id"))?;
        Some(&self.all[*self.by_id.get(&*id)?].1)
    }
}
