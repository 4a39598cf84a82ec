/// A fault that no single record can be blamed for. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A bad option, with its name as users spell it.
    #[error("{message}")]
    Option { name: &'static str, message: String },
    /// Input that cannot be read as this format, or data that this format cannot hold.
    #[error("{0}")]
    Data(String),
    /// A failure of [`ReadAt`](crate::ReadAt), passed on whole so that an outage can be retried.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Data(error.to_string())
    }
}
