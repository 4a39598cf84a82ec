//! Content types as Apache Tika names them, and the reader of each.

use crate::ooxml::Kind;

pub const UNKNOWN: &str = "application/octet-stream";
pub const TEXT: &str = "text/plain";
pub const CSV: &str = "text/csv";
pub const TSV: &str = "text/tab-separated-values";
pub const HTML: &str = "text/html";
pub const XHTML: &str = "application/xhtml+xml";
pub const XML: &str = "application/xml";
pub const PDF: &str = "application/pdf";
pub const RTF: &str = "application/rtf";
pub const MAIL: &str = "message/rfc822";
pub const EPUB: &str = "application/epub+zip";
pub const ZIP: &str = "application/zip";
pub const JAR: &str = "application/java-archive";
pub const TAR: &str = "application/x-tar";
pub const GNU_TAR: &str = "application/x-gtar";
pub const GZIP: &str = "application/gzip";
pub const DOC: &str = "application/msword";
pub const XLS: &str = "application/vnd.ms-excel";
pub const PPT: &str = "application/vnd.ms-powerpoint";
pub const OLE: &str = "application/x-tika-msoffice";
pub const PROTECTED_OOXML: &str = "application/x-tika-ooxml-protected";
pub const DOCX: &str = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
pub const XLSX: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
pub const XLSB: &str = "application/vnd.ms-excel.sheet.binary.macroenabled.12";
pub const PPTX: &str = "application/vnd.openxmlformats-officedocument.presentationml.presentation";
pub const OPEN_DOCUMENT_PREFIX: &str = "application/vnd.oasis.opendocument.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Csv,
    Html,
    Xml,
    Pdf,
    Ooxml(Kind),
    Ole,
    OpenDocument,
    Epub,
    Rtf,
    Mail,
    Zip,
    Tar,
    Gzip,
}

impl Format {
    pub fn of(essence: &str) -> Option<Self> {
        let office = |open: &str, with_macros: &str| {
            let rest = essence.strip_prefix("application/vnd.openxmlformats-officedocument.");
            rest.is_some_and(|rest| rest.starts_with(open))
                || essence.starts_with(with_macros) && essence.ends_with(".macroenabled.12")
        };
        Some(match essence {
            CSV | TSV => Self::Csv,
            HTML | XHTML => Self::Html,
            XML | "text/xml" => Self::Xml,
            PDF => Self::Pdf,
            RTF => Self::Rtf,
            MAIL | "multipart/related" => Self::Mail,
            EPUB => Self::Epub,
            ZIP | JAR => Self::Zip,
            TAR | GNU_TAR => Self::Tar,
            GZIP => Self::Gzip,
            DOC | XLS | PPT | OLE | PROTECTED_OOXML => Self::Ole,
            XLSB => return None,
            "application/json" | "application/mbox" | "application/x-sh" => Self::Text,
            _ if office("wordprocessingml", DOC_WITH_MACROS) => Self::Ooxml(Kind::Word),
            _ if office("spreadsheetml", XLS) => Self::Ooxml(Kind::Excel),
            _ if office("presentationml", PPT) => Self::Ooxml(Kind::PowerPoint),
            _ if essence.starts_with(OPEN_DOCUMENT_PREFIX) => Self::OpenDocument,
            _ if essence.ends_with("+xml") => Self::Xml,
            _ if essence.starts_with("text/") => Self::Text,
            _ => return None,
        })
    }

    /// Whether any text may be of this format, as far as its first bytes tell.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Csv | Self::Html | Self::Xml | Self::Mail)
    }

    pub fn is_zip(self) -> bool {
        matches!(self, Self::Ooxml(_) | Self::OpenDocument | Self::Epub | Self::Zip)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Csv => "CSV file",
            Self::Html => "HTML page",
            Self::Xml => "XML document",
            Self::Pdf => "PDF",
            Self::Ooxml(_) | Self::Ole => "Office document",
            Self::OpenDocument => "OpenDocument file",
            Self::Epub => "EPUB",
            Self::Rtf => "RTF document",
            Self::Mail => "e-mail",
            Self::Zip => "zip archive",
            Self::Tar => "tar archive",
            Self::Gzip => "gzip file",
        }
    }
}

const DOC_WITH_MACROS: &str = "application/vnd.ms-word";

/// A content type in lower case, without its parameters.
pub fn essence(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn by_name(name: &str) -> Option<&'static str> {
    Some(match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "txt" | "text" => TEXT,
        "csv" => CSV,
        "tsv" => TSV,
        "htm" | "html" => HTML,
        "xhtml" | "xht" => XHTML,
        "xml" | "xsd" => XML,
        "pdf" => PDF,
        "rtf" => RTF,
        "eml" => MAIL,
        "epub" => EPUB,
        "zip" => ZIP,
        "jar" => JAR,
        "tar" => TAR,
        "gz" | "tgz" => GZIP,
        "doc" | "dot" => DOC,
        "xls" | "xlt" => XLS,
        "ppt" | "pps" | "pot" => PPT,
        "docx" => DOCX,
        "xlsx" => XLSX,
        "pptx" => PPTX,
        "docm" => "application/vnd.ms-word.document.macroenabled.12",
        "xlsm" => "application/vnd.ms-excel.sheet.macroenabled.12",
        "pptm" => "application/vnd.ms-powerpoint.presentation.macroenabled.12",
        "odt" => "application/vnd.oasis.opendocument.text",
        "ods" => "application/vnd.oasis.opendocument.spreadsheet",
        "odp" => "application/vnd.oasis.opendocument.presentation",
        "json" => "application/json",
        "mbox" => "application/mbox",
        "sh" => "application/x-sh",
        "svg" => "image/svg+xml",
        "css" => "text/css",
        "ics" => "text/calendar",
        "js" => "text/javascript",
        "log" => "text/x-log",
        "md" | "markdown" => "text/markdown",
        "py" => "text/x-python",
        "sql" => "text/x-sql",
        "vcf" => "text/x-vcard",
        "yaml" | "yml" => "text/x-yaml",
        "mp3" => "audio/mpeg",
        _ => return None,
    })
}
