//! Which of Word's paragraphs are headings and list items.

use foldhash::{HashMap, HashSet};
use pipeyard_plugin::Result;

use super::Relationships;
use crate::{
    writer::Writer,
    xml::{Event, Flow, Tag},
    zip::Package,
};

const LEVELS: usize = 9;

/// What a paragraph or its style says of its role.
#[derive(Clone, Copy, Default)]
pub struct Role {
    pub heading: Option<usize>,
    list: Option<u32>,
    depth: usize,
}

impl Role {
    /// Applies one of the paragraph's properties.
    pub fn apply(&mut self, element: &str, tag: &Tag) {
        match element {
            "outlineLvl" => {
                self.heading = tag.number::<usize>("val").filter(|level| *level < LEVELS).map(|level| level + 1)
            }
            "numId" => self.list = tag.number("val").filter(|list| *list != 0),
            "ilvl" => self.depth = tag.number("val").unwrap_or(0).min(LEVELS - 1),
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Styles {
    roles: HashMap<String, Role>,
    /// The definition that each list follows.
    definitions: HashMap<u32, u32>,
    /// The levels of each definition that have numbers and not bullets.
    numbered: HashSet<(u32, usize)>,
    counts: HashMap<u32, [u32; LEVELS]>,
}

impl Styles {
    pub fn read(package: &Package, related: &Relationships) -> Result<Self> {
        let mut styles = Self::default();
        let part = |kind| related.of_kind(kind).find(|name| package.has(name));
        if let Some(name) = part("styles") {
            styles.read_roles(package, name)?;
        }
        if let Some(name) = part("numbering") {
            styles.read_lists(package, name)?;
        }
        Ok(styles)
    }

    fn read_roles(&mut self, package: &Package, name: &str) -> Result<()> {
        let (mut id, mut role) = (String::new(), Role::default());
        package.xml(name, |event| {
            match event {
                Event::Start("latentStyles" | "rPr", _) => return Flow::Skip,
                Event::Start("style", tag) if !tag.is("type", "paragraph") => return Flow::Skip,
                Event::Start("style", tag) => {
                    (id, role) = (tag.get("styleId").unwrap_or_default().into(), Role::default())
                }
                // Built-in styles keep their English names in every language.
                Event::Start("name", tag) => {
                    let name = tag.get("val").unwrap_or_default().to_ascii_lowercase();
                    role.heading = if name == "title" { Some(1) } else { heading_level(&name) };
                }
                Event::Start("basedOn", tag) if role.heading.is_none() => role = self.role(&tag),
                Event::Start(element, tag) => role.apply(element, &tag),
                Event::End("style") => _ = self.roles.insert(std::mem::take(&mut id), role),
                _ => {}
            }
            Flow::Continue
        })
    }

    fn read_lists(&mut self, package: &Package, name: &str) -> Result<()> {
        let (mut owner, mut level) = (0, 0);
        package.xml(name, |event| {
            match event {
                Event::Start("lvlOverride", _) => return Flow::Skip,
                Event::Start("abstractNum", tag) => owner = tag.number("abstractNumId").unwrap_or(0),
                Event::Start("num", tag) => owner = tag.number("numId").unwrap_or(0),
                Event::Start("lvl", tag) => level = tag.number("ilvl").unwrap_or(0),
                Event::Start("numFmt", tag) if !tag.is("val", "bullet") && !tag.is("val", "none") => {
                    self.numbered.insert((owner, level));
                }
                Event::Start("abstractNumId", tag) => self.definitions.extend(tag.number("val").map(|id| (owner, id))),
                _ => {}
            }
            Flow::Continue
        })
    }

    /// The role of the style that an element names.
    pub fn role(&self, tag: &Tag) -> Role {
        tag.get("val").and_then(|id| self.roles.get(&*id)).copied().unwrap_or_default()
    }

    /// Starts the block that a role asks for.
    pub fn begin(&mut self, role: Role, writer: &mut Writer) {
        match role {
            Role { heading: Some(level), .. } => writer.heading(level),
            Role { list: Some(list), depth, .. } => {
                let counts = self.counts.entry(list).or_default();
                counts[depth] += 1;
                counts[depth + 1..].fill(0);
                let numbered = self.definitions.get(&list).is_some_and(|id| self.numbered.contains(&(*id, depth)));
                writer.item(depth, numbered.then_some(counts[depth]));
            }
            _ => {}
        }
    }
}

fn heading_level(name: &str) -> Option<usize> {
    name.strip_prefix("heading ")?.parse().ok()
}
