//! Turns a document's structure into plain text or Markdown.
//!
//! Structure is written only once text follows it, so empty paragraphs, cells and rows cost nothing, and a reader may
//! call in any order without breaking the result.

mod markdown;
mod table;

use pipeyard_plugin::{Markup, ParseSettings};

use self::table::Table;

const DEEPEST_LIST: usize = 8;

/// What must come between the last text and the next.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Gap {
    None,
    Space,
    Line,
    #[default]
    Block,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Block {
    #[default]
    Paragraph,
    Heading(usize),
    Item {
        depth: usize,
        number: Option<u32>,
    },
}

/// The main text, or an aside.
#[derive(Default)]
struct Story {
    out: String,
    gap: Gap,
    current: Block,
    next: Block,
    line_start: usize,
    table: Option<Table>,
    link: Option<String>,
    link_is_open: bool,
}

pub struct Writer {
    markdown: bool,
    story: Story,
    interrupted: Vec<Story>,
    /// Notes and text boxes that wait for the end of the paragraph, list or table that they interrupted.
    asides: String,
    /// Characters until the write limit is passed, if there is one.
    wanted: Option<u64>,
    /// Bytes until the text is out of all proportion to its document.
    room: u64,
}

impl Writer {
    pub fn new(settings: &ParseSettings, room: u64) -> Self {
        let wanted = match settings.markup {
            Markup::Ignore => Some(0),
            _ => settings.write_limit.map(|limit| limit.saturating_add(1)),
        };
        let markdown = settings.markup == Markup::Markdown;
        Self { markdown, story: Story::default(), interrupted: Vec::new(), asides: String::new(), wanted, room }
    }

    /// Whether headings, lists and links show, and so are worth looking up.
    pub fn is_markdown(&self) -> bool {
        self.markdown
    }

    /// Whether more text would be thrown away, so that a reader may stop.
    pub fn is_full(&self) -> bool {
        self.wanted == Some(0) || self.overflowed()
    }

    pub fn overflowed(&self) -> bool {
        self.room == 0
    }

    /// Text whose spaces, tabs and line ends count.
    pub fn text(&mut self, mut text: &str) {
        while let Some(at) = text.bytes().position(|byte| byte < b' ').filter(|_| !self.is_full()) {
            self.run(&text[..at]);
            match text.as_bytes()[at..] {
                [b'\t', ..] => self.run(if self.story.table.is_some() { " " } else { "\t" }),
                [b'\r', b'\n', ..] => {}
                [b'\n' | b'\r' | 0x0b | 0x0c, ..] => self.line_break(),
                _ => {}
            }
            text = &text[at + 1..];
        }
        self.run(text);
    }

    /// Text in which any stretch of white space is one space, as in HTML.
    pub fn flowing(&mut self, text: &str) {
        let (bytes, mut start) = (text.as_bytes(), 0);
        for at in 0..bytes.len() {
            let between_words = || at > start && bytes.get(at + 1).is_some_and(|next| *next > b' ');
            if bytes[at] < b' ' || bytes[at] == b' ' && !between_words() {
                self.run(&text[start..at]);
                self.space();
                start = at + 1;
            }
        }
        self.run(&text[start..]);
    }

    /// The whole of a text file, which plain output leaves as it is.
    pub fn verbatim(&mut self, text: &str) {
        match self.markdown {
            true => self.text(text),
            false => {
                // No character takes more than four bytes.
                let wanted = self.wanted.map_or(usize::MAX, |wanted| (wanted as usize).saturating_mul(4));
                let text = if text.contains('\0') { &text.replace('\0', "") } else { text };
                self.raw(&text[..text.ceil_char_boundary(wanted.saturating_add(4))]);
            }
        }
    }

    /// A block whose layout matters.
    pub fn code(&mut self, code: &str) {
        let code = code.trim_end().trim_start_matches(['\r', '\n']);
        self.paragraph();
        if self.story.table.is_some() {
            self.text(code);
        } else if !code.is_empty() && !self.is_full() {
            self.open();
            self.raw(&if self.markdown { markdown::fenced(code) } else { code.into() });
        }
        self.paragraph();
    }

    /// One whole paragraph.
    pub fn block(&mut self, text: &str) {
        self.end_block();
        self.text(text);
        self.paragraph();
    }

    pub fn space(&mut self) {
        self.widen(Gap::Space);
    }

    /// Two in a row end the paragraph.
    pub fn line_break(&mut self) {
        self.widen(if self.story.gap == Gap::Line { Gap::Block } else { Gap::Line });
    }

    /// Starts a new block. A heading or an item that has no text yet still applies to it.
    pub fn end_block(&mut self) {
        self.widen(Gap::Block);
    }

    pub fn paragraph(&mut self) {
        self.begin(Block::Paragraph);
    }

    pub fn heading(&mut self, level: usize) {
        self.begin(Block::Heading(level.clamp(1, 6)));
    }

    /// An item of a list, at a depth from 0.
    pub fn item(&mut self, depth: usize, number: Option<u32>) {
        self.begin(Block::Item { depth: depth.min(DEEPEST_LIST), number });
    }

    pub fn start_link(&mut self, address: &str) {
        self.end_link();
        self.story.link = self.markdown.then(|| markdown::destination(address)).flatten();
    }

    pub fn end_link(&mut self) {
        self.close_link();
        self.story.link = None;
    }

    pub fn start_aside(&mut self) {
        self.interrupted.push(std::mem::take(&mut self.story));
    }

    pub fn end_aside(&mut self) {
        let Some(outer) = self.interrupted.pop() else { return };
        self.end_story();
        let aside = std::mem::replace(&mut self.story, outer).out;
        if !aside.is_empty() {
            self.asides.extend([aside.trim_end(), "\n\n"]);
        }
    }

    /// Closes whatever a part of the document left open.
    pub fn end_part(&mut self) {
        while !self.interrupted.is_empty() {
            self.end_aside();
        }
        self.end_story();
    }

    pub fn finish(mut self) -> String {
        self.end_part();
        if !self.asides.is_empty() {
            self.separate("\n\n");
            self.story.out.push_str(self.asides.trim_end());
        }
        if !self.story.out.ends_with('\n') {
            self.separate("\n");
        }
        self.story.out
    }

    fn end_story(&mut self) {
        self.end_link();
        self.set_in_table(false);
        self.paragraph();
    }

    fn begin(&mut self, block: Block) {
        self.end_block();
        self.story.next = block;
    }

    fn widen(&mut self, gap: Gap) {
        if gap > Gap::Space {
            self.close_link();
        }
        if gap > self.story.gap {
            self.story.gap = gap;
        }
    }

    fn close_link(&mut self) {
        if std::mem::take(&mut self.story.link_is_open) {
            self.raw_markup(&format!("]({})", self.story.link.as_deref().unwrap_or_default()));
        }
    }

    /// Text without control characters.
    fn run(&mut self, mut run: &str) {
        if self.story.gap != Gap::None {
            run = run.trim_ascii_start();
        }
        if run.is_empty() || self.is_full() {
            return;
        }
        if self.story.gap != Gap::None {
            self.open();
        }
        if !self.markdown {
            return self.raw(run);
        }
        let Story { out, link, link_is_open, line_start, current, .. } = &mut self.story;
        if link.is_some() && !std::mem::replace(link_is_open, true) {
            markdown::open_link(out);
        }
        markdown::escape(run, out, *line_start, matches!(current, Block::Heading(_)));
        self.count(run);
    }

    fn raw(&mut self, text: &str) {
        if !self.is_full() {
            self.story.out.push_str(text);
            self.count(text);
        }
    }

    fn raw_markup(&mut self, markup: &str) {
        self.story.out.push_str(markup);
        self.room = self.room.saturating_sub(markup.len() as u64);
    }

    fn count(&mut self, text: &str) {
        self.room = self.room.saturating_sub(text.len() as u64);
        if let Some(wanted) = &mut self.wanted {
            // Trailing spaces may yet be dropped, and the host must see more than its limit to flag the cut.
            *wanted = wanted.saturating_sub(text.trim_ascii_end().chars().count() as u64);
        }
    }

    /// Puts `separator` after the text so far, in place of its trailing spaces.
    fn separate(&mut self, separator: &str) {
        let out = &mut self.story.out;
        out.truncate(out.trim_end_matches(' ').len());
        if !out.is_empty() {
            self.raw_markup(separator);
        }
    }

    /// Writes the structure that is due before more text.
    fn open(&mut self) {
        let gap = std::mem::replace(&mut self.story.gap, Gap::None);
        let in_cell = self.story.table.as_ref().is_some_and(Table::has_begun);
        match gap {
            Gap::None | Gap::Space => return self.separate(" "),
            _ if in_cell => self.open_cell(),
            Gap::Line if self.markdown && matches!(self.story.current, Block::Heading(_)) => self.separate(" "),
            Gap::Line => self.separate("\n"),
            Gap::Block => self.open_block(),
        }
        self.story.line_start = self.story.out.len();
    }

    fn open_block(&mut self) {
        let mut next = std::mem::take(&mut self.story.next);
        match (self.story.current, &mut next) {
            (Block::Item { depth: outer, .. }, Block::Item { depth, .. }) => {
                *depth = (outer + 1).min(*depth);
                self.separate("\n");
            }
            (_, next) => {
                if let Block::Item { depth, .. } = next {
                    *depth = 0;
                }
                self.separate("\n\n");
                if self.interrupted.is_empty() {
                    self.story.out.push_str(&self.asides);
                    self.asides.clear();
                }
            }
        }
        self.story.current = next;
        match next {
            Block::Heading(level) if self.markdown => self.raw_markup(&"###### "[6 - level..]),
            Block::Item { depth, number } if self.markdown => {
                let marker = number.map_or_else(|| "-".into(), |number| format!("{number}."));
                self.raw_markup(&format!("{:1$}{marker} ", "", depth * 4));
            }
            _ => {}
        }
    }
}
