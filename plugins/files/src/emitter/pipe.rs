//! Stdout, a named pipe or a device in the place of a store's staging: bytes go straight out.

use std::{
    fs::{File, OpenOptions},
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
};

use pipeyard_plugin::{Blob, Context, Error, ErrorKind, Result, Staging};

pub struct Pipe(File);

impl Pipe {
    pub fn open(path: &str, is_readable: bool) -> Result<Self> {
        let file = match path {
            // Not through `Stdout`, which would look for line ends in every block.
            "-" => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            _ => OpenOptions::new().append(true).open(path),
        };
        let file = file.context(|| format!("cannot write to {path}"))?;
        if file.is_terminal() && !is_readable {
            return Err(Error::new("this output is binary and would garble the terminal; send it to a file or a pipe"));
        }
        Ok(Self(file))
    }
}

impl Staging for Pipe {
    fn append(&self, url: &str, bytes: &Blob) -> Result<()> {
        let name = if url == "-" { "stdout" } else { url };
        (&self.0).write_all(&bytes.0).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Error::of(ErrorKind::Closed, format!("the reader of {name} has gone")),
            _ => Error::from(error).context(format!("cannot write to {name}")),
        })
    }

    fn save(&self, _: &str, _: &bool) -> Result<String> {
        Ok(String::new())
    }

    fn publish(&self, _: &[String], _: &bool) -> Result<()> {
        Ok(())
    }
}
