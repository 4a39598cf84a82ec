//! The text of one part. Word's markup and the drawing markup of slides, charts and shapes name their paragraphs, runs
//! and tables alike, so one pass reads them all.

use super::{
    Relationships,
    styles::{Role, Styles},
};
use crate::{
    field,
    writer::Writer,
    xml::{Event, Flow, Tag},
};

pub struct Story<'a> {
    writer: &'a mut Writer,
    related: &'a Relationships,
    styles: &'a mut Styles,
    /// A slide layout or master, whose placeholders hold prompts and not content.
    is_template: bool,
    shape: Shape,
    role: Role,
    /// The number of a drawing's last numbered paragraph.
    count: u32,
    within: Within,
    instruction: String,
    run_is_link: bool,
    /// The columns that Word's current cell covers beyond its own.
    spanned: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Plain,
    Title,
    Bulleted,
    Prompt,
}

#[derive(PartialEq)]
enum Within {
    Markup,
    Text,
    Instruction,
}

impl<'a> Story<'a> {
    pub fn new(writer: &'a mut Writer, related: &'a Relationships, styles: &'a mut Styles, is_template: bool) -> Self {
        Self {
            writer,
            related,
            styles,
            is_template,
            shape: Shape::Plain,
            role: Role::default(),
            count: 0,
            within: Within::Markup,
            instruction: String::new(),
            run_is_link: false,
            spanned: 0,
        }
    }

    pub fn take(&mut self, event: Event) -> Flow {
        match event {
            Event::Start(name, tag) => return self.start(name, &tag),
            Event::End(name) => self.end(name),
            Event::Text(text) if self.within == Within::Text => self.writer.text(text),
            Event::Text(text) if self.within == Within::Instruction => self.instruction.push_str(text),
            Event::Text(_) => {}
        }
        if self.writer.is_full() { Flow::Stop } else { Flow::Continue }
    }

    fn start(&mut self, name: &str, tag: &Tag) -> Flow {
        let writer = &mut *self.writer;
        match name {
            "t" | "text" | "v" => self.within = Within::Text,
            "p" => {
                self.role = Role::default();
                match self.shape {
                    Shape::Title => writer.heading(1),
                    Shape::Bulleted => writer.item(0, None),
                    _ => writer.paragraph(),
                }
            }
            "pPr" if self.shape == Shape::Bulleted => writer.item(tag.number("lvl").unwrap_or(0), None),
            "buNone" if self.shape == Shape::Bulleted => writer.paragraph(),
            "buAutoNum" => {
                self.count += 1;
                writer.item(0, Some(self.count));
            }
            "pStyle" => self.role = self.styles.role(tag),
            "outlineLvl" | "numId" | "ilvl" => self.role.apply(name, tag),
            "tab" | "ptab" => writer.text("\t"),
            "br" | "cr" => writer.line_break(),
            "noBreakHyphen" => writer.text("-"),
            "tbl" => writer.start_table(),
            "tr" => writer.start_row(),
            "tc" => writer.start_cell(),
            "gridSpan" => self.spanned = tag.number::<usize>("val").unwrap_or(1).saturating_sub(1),
            "txbxContent" => writer.start_aside(),
            "textpath" => {
                writer.start_aside();
                writer.text(&tag.get("string").unwrap_or_default());
                writer.end_aside();
            }
            "hyperlink" | "hlinkClick" => {
                self.run_is_link = name == "hlinkClick";
                writer.start_link(self.related.target(tag).unwrap_or_default());
            }
            "instrText" => self.within = Within::Instruction,
            "fldChar" if tag.is("fldCharType", "separate") => field::start(&self.instruction, writer),
            "fldChar" => {
                if self.instruction.contains("HYPERLINK") {
                    writer.end_link();
                }
                self.instruction.clear();
            }
            "ph" => {
                self.shape = match tag.get("type").as_deref() {
                    _ if self.is_template => Shape::Prompt,
                    Some("title" | "ctrTitle") => Shape::Title,
                    Some("sldNum" | "sldImg") => Shape::Prompt,
                    None => Shape::Bulleted,
                    _ => Shape::Plain,
                }
            }
            "txBody" if self.shape == Shape::Prompt => return Flow::Skip,
            // What is said twice, what was deleted, and settings that share names with content.
            "Fallback" | "del" | "moveFrom" | "pPrChange" | "tcPrChange" | "rt" | "rPh" | "tabs" | "tabLst"
            | "lstStyle" | "txStyles" | "sdtPr" | "cNvPr" | "docPr" | "endParaRPr" | "numRef" | "numLit" | "extLst" => {
                return Flow::Skip;
            }
            _ => {}
        }
        Flow::Continue
    }

    fn end(&mut self, name: &str) {
        let writer = &mut *self.writer;
        match name {
            "t" | "text" | "instrText" => self.within = Within::Markup,
            "v" => {
                self.within = Within::Markup;
                writer.line_break();
            }
            "r" if std::mem::take(&mut self.run_is_link) => writer.end_link(),
            "pPr" => self.styles.begin(std::mem::take(&mut self.role), writer),
            "p" | "comment" | "cm" => writer.paragraph(),
            "tc" => writer.skip_cells(std::mem::take(&mut self.spanned)),
            "tbl" => writer.end_table(),
            "txbxContent" => writer.end_aside(),
            "hyperlink" => writer.end_link(),
            "sp" | "pic" | "graphicFrame" => (self.shape, self.count) = (Shape::Plain, 0),
            _ => {}
        }
    }
}
