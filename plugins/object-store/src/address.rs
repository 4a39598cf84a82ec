//! From a URL to a bucket and a key. A key is taken letter for letter.

use object_store::path::{Path, PathPart};
use pipeyard_plugin::{Error, Result};

/// The bucket and the key, which may be empty.
pub fn split(url: &str) -> Result<(&str, &str)> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    // The name becomes part of a host name. The message leaves it out, since it may hold a password.
    if bucket.is_empty() || !bucket.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-$".contains(letter)) {
        return Err(Error::new(format!(
            "a URL must be {scheme}://BUCKET/KEY, with only the name of a bucket or container before the key; \
             credentials and endpoints go under `store`"
        )));
    }
    Ok((bucket, key))
}

/// `Path::from` would percent-encode the key and drop its empty steps, and `Path::parse` would refuse those.
pub fn path(url: &str) -> Result<Path> {
    let (_, key) = split(url)?;
    let path = key.split('/').try_fold(Path::ROOT, |path, step| PathPart::parse(step).map(|step| path.join(step)));
    path.ok().filter(|path| !key.is_empty() && path.as_ref() == key).ok_or_else(|| {
        Error::new(format!(
            "{url:?} cannot be addressed: a key must not be empty, start with `/`, or have a step `.` or `..` or a \
             control character; give it another name"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_taken_letter_for_letter() {
        for key in ["a.csv", "año 1/日本.csv", "a//b///c.csv", "k=a%2Fb/x+y#z?.csv", " a /[b]*.csv", "a\\b"] {
            assert_eq!(path(&format!("s3://lake/{key}")).unwrap().as_ref(), key);
        }
    }

    #[test]
    fn a_key_that_would_reach_another_object_is_refused() {
        for key in ["", "/a.csv", "a/../b.csv", "./a.csv", "a\nb"] {
            assert!(path(&format!("s3://lake/{key}")).unwrap_err().to_string().contains("cannot be addressed"));
        }
    }

    #[test]
    fn only_a_name_may_stand_before_the_key() {
        assert_eq!(split("gs://lake").unwrap(), ("lake", ""));
        for url in ["s3:///a.csv", "s3://id:hunter2@lake/a.csv", "s3://lake#x/a.csv"] {
            let message = split(url).unwrap_err().to_string();
            assert!(message.contains("s3://BUCKET/KEY") && !message.contains("hunter2"));
        }
    }
}
