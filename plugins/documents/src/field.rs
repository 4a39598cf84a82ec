//! Word's fields, as DOC, DOCX and RTF all write them: an instruction, and then the text that it shows.

use crate::writer::Writer;

/// Starts a link if the instruction is such as `HYPERLINK "https://example.com"`.
pub fn start(instruction: &str, writer: &mut Writer) {
    let Some(rest) = instruction.trim_start().strip_prefix("HYPERLINK").map(str::trim_start) else { return };
    let address = match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split(' ').next().filter(|word| !word.starts_with('\\')),
    };
    writer.start_link(address.unwrap_or_default());
}
