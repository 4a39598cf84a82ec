//! Finds words, lines and paragraphs in the strings that a page draws, in the order in which it draws them.

use std::ops::Range;

use crate::writer::Writer;

// Distances are in units of the font's size.
const WORD_GAP: f32 = 0.14;
const LINE_GAP: f32 = 0.6;
const PARAGRAPH_GAP: f32 = 1.7;
const OVERPRINT: f32 = 0.1;

/// Where a string is drawn on the page.
#[derive(Clone, Copy)]
pub struct Placement {
    pub origin: [f32; 2],
    /// Of length 1.
    pub direction: [f32; 2],
    pub length: f32,
    pub size: f32,
}

/// One string, measured along its line.
struct Piece {
    start: f32,
    end: f32,
    size: f32,
    text: Range<usize>,
}

#[derive(Default)]
pub struct Layout {
    /// The largest string of the line, whose baseline is the line's.
    line: Option<Placement>,
    pieces: Vec<Piece>,
    text: String,
    joined: String,
}

impl Layout {
    pub fn add(&mut self, text: &str, place: Placement, writer: &mut Writer) {
        let [x, y] = place.origin;
        if let Some(line) = self.line {
            let [along, up] = line.direction;
            let drop = (x - line.origin[0]) * up - (y - line.origin[1]) * along;
            let turned = along * place.direction[0] + up * place.direction[1] < 0.9;
            if turned || drop.abs() > LINE_GAP * line.size.max(place.size) {
                self.end_line(writer);
                if turned || drop < 0.0 || drop > PARAGRAPH_GAP * line.size.min(place.size) {
                    writer.paragraph();
                }
            }
        }
        let line = self.line.get_or_insert(place);
        if place.size > line.size {
            (line.origin, line.size) = (place.origin, place.size);
        }
        let start = x * line.direction[0] + y * line.direction[1];
        // Bold type and shadows are faked by drawing a string again.
        let near = (OVERPRINT * place.size).min(place.length.abs() / 3.0);
        let repeats = |last: &Piece| (last.start - start).abs() < near && self.text[last.text.clone()] == *text;
        if !self.pieces.last().is_some_and(repeats) {
            let range = self.text.len()..self.text.len() + text.len();
            self.pieces.push(Piece { start, end: start + place.length, size: place.size, text: range });
            self.text.push_str(text);
        }
    }

    pub fn end_line(&mut self, writer: &mut Writer) {
        let has_right_to_left = !self.text.is_ascii() && self.text.chars().any(is_right_to_left);
        if has_right_to_left {
            self.pieces.sort_by(|a, b| a.start.total_cmp(&b.start));
        }
        let mut before: Option<&Piece> = None;
        for piece in &self.pieces {
            let text = &self.text[piece.text.clone()];
            let apart = before.is_some_and(|before| {
                let size = before.size.max(piece.size);
                piece.start - before.end > WORD_GAP * size || before.start - piece.end > size
            });
            if apart && !self.joined.ends_with(' ') && !text.starts_with(' ') {
                self.joined.push(' ');
            }
            self.joined.push_str(text);
            before = Some(piece);
        }
        if has_right_to_left {
            self.joined = reading_order(&self.joined);
        }
        writer.text(&self.joined);
        writer.line_break();
        self.line = None;
        self.pieces.clear();
        self.text.clear();
        self.joined.clear();
    }
}

/// Hebrew, Arabic and their neighbours, without their digits.
fn is_right_to_left(character: char) -> bool {
    matches!(character, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
        && !character.is_numeric()
}

fn is_left_to_right(character: char) -> bool {
    character.is_alphanumeric() && !is_right_to_left(character)
}

/// The text of one glyph in the order of the glyphs around it, so that it comes right when its line is turned.
pub fn as_drawn(text: String) -> String {
    if text.chars().any(is_right_to_left) { text.chars().rev().collect() } else { text }
}

/// Turns a line as it is drawn, from left to right, into the line as it is read.
fn reading_order(drawn: &str) -> String {
    let mut line: Vec<char> = drawn.chars().collect();
    let count = |test: fn(char) -> bool| line.iter().filter(|c| c.is_alphabetic() && test(**c)).count();
    let [main, other]: [fn(char) -> bool; 2] = if count(is_right_to_left) >= count(is_left_to_right) {
        line.reverse();
        [is_right_to_left, is_left_to_right]
    } else {
        [is_left_to_right, is_right_to_left]
    };
    for stretch in line.split_mut(|character| main(*character)) {
        if let (Some(first), Some(last)) =
            (stretch.iter().position(|c| other(*c)), stretch.iter().rposition(|c| other(*c)))
        {
            stretch[first..=last].reverse();
        }
    }
    line.into_iter().collect()
}
