//! EPUB: the chapters in reading order, and then any page that the spine leaves out.

use foldhash::HashSet;
use pipeyard_plugin::{Error, Result};

use crate::{
    charset, html,
    output::{ENCRYPTED, Embedded, Output},
    properties::{self, Collector},
    xml::{Event, Flow, Tag},
    zip::{self, Package},
};

pub fn parse(bytes: &[u8], out: &mut Output) -> Result<()> {
    let package = Package::open(bytes)?;
    let roots = attributes(&package, "META-INF/container.xml", "rootfile", "full-path")?;
    let root = roots.first().ok_or_else(|| Error::new("it names no package document"))?;
    let (mut collector, mut pages, mut order) = (Collector::default(), Vec::new(), foldhash::HashMap::default());
    let mut pictures = HashSet::default();
    package.xml(root, |event| {
        collector.take(&event, &mut out.properties, property_key);
        match event {
            Event::Start("item", tag) => {
                let path = zip::resolve(root, &tag.get("href").unwrap_or_default());
                let kind = tag.get("media-type").unwrap_or_default();
                let id = tag.get("id").unwrap_or_default().into_owned();
                if kind.contains("html") {
                    pages.push((id, path));
                } else if kind.starts_with("image/") {
                    pictures.insert(path);
                }
            }
            Event::Start("itemref", tag) => {
                let place = order.len();
                order.entry(tag.get("idref").unwrap_or_default().into_owned()).or_insert(place);
            }
            _ => {}
        }
        Flow::Continue
    })?;
    pages.sort_by_key(|(id, _)| order.get(id).copied().unwrap_or(usize::MAX));

    // Fonts are often scrambled in books whose text is open.
    let locked = attributes(&package, "META-INF/encryption.xml", "CipherReference", "URI").unwrap_or_default();
    let locked: HashSet<_> = locked.iter().map(|path| zip::resolve("", path)).collect();
    if pages.iter().any(|(_, path)| locked.contains(path)) {
        return Err(Error::new(ENCRYPTED));
    }
    for (_, path) in &pages {
        if out.text.is_full() {
            break;
        }
        if let Some(page) = out.survive(package.read(path)) {
            html::write(&charset::decode(&page, charset::declared_in_markup(&page)).0, &mut out.text);
        }
    }
    package.embed(out, |path, name| pictures.contains(path).then(|| Embedded::picture(name)))
}

fn property_key(tag: &Tag) -> Option<String> {
    let modified = || tag.is("property", properties::MODIFIED) || tag.is("event", "modification");
    if modified() { Some(properties::MODIFIED.into()) } else { properties::dublin_core(tag) }
}

/// One attribute of every element of a name.
fn attributes(package: &Package, part: &str, element: &str, attribute: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    package.xml(part, |event| {
        if let Event::Start(name, tag) = event
            && name == element
        {
            found.extend(tag.get(attribute).map(String::from));
        }
        Flow::Continue
    })?;
    Ok(found)
}
