//! A profile in the AWS tools' `config` and `credentials` files, which `object_store` does not read.

use std::{collections::HashMap, fs, io::ErrorKind, path::PathBuf};

use object_store::aws::AwsCredential;
use pipeyard_plugin::{Context, Error, Result};

use super::variable;

/// Settings by which a profile gets its key elsewhere.
const INDIRECT: [&str; 5] = ["role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"];

pub struct Profile {
    name: String,
    settings: HashMap<String, String>,
}

impl Profile {
    /// Without a name it is the default profile, which need not exist.
    pub fn load(name: Option<String>) -> Result<Self> {
        let is_named = name.is_some();
        let mut profile = Self { name: name.unwrap_or("default".into()), settings: HashMap::new() };
        let mut is_found = false;
        for (setting, file) in [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")] {
            let usual = || Some(std::env::home_dir()?.join(".aws").join(file));
            let Some(path) = variable(setting).map(PathBuf::from).or_else(usual) else { continue };
            match fs::read_to_string(&path) {
                Err(error) if !is_named || error.kind() == ErrorKind::NotFound => {}
                text => is_found |= profile.read(&text.context(|| path.display())?),
            }
        }
        if is_named && !is_found {
            return Err(Error::new(format!(
                "the AWS files `config` and `credentials` have no profile `{}`",
                profile.name
            )));
        }
        Ok(profile)
    }

    /// Returns whether the file has this profile.
    fn read(&mut self, text: &str) -> bool {
        let (mut is_found, mut is_ours, mut parent_indent) = (false, false, None);
        for whole in text.lines() {
            let (line, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
            if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                is_ours = section.strip_prefix("profile ").unwrap_or(section).trim() == self.name;
                (is_found, parent_indent) = (is_found || is_ours, None);
            } else if let Some((key, value)) = line.split_once('=').filter(|_| is_ours && !line.starts_with(['#', ';']))
                // Deeper lines are the settings of one service.
                && parent_indent.is_none_or(|parent| indent <= parent)
            {
                parent_indent = Some(indent);
                self.settings.insert(key.trim().to_lowercase(), value.trim().into());
            }
        }
        is_found
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.settings.get(key).filter(|value| !value.is_empty()).cloned()
    }

    pub fn credential(&self) -> Result<Option<AwsCredential>> {
        // Going on to the machine's role would act as somebody else.
        if let Some(setting) = INDIRECT.iter().find(|setting| self.get(setting).is_some()) {
            return Err(Error::new(format!(
                "the AWS profile `{0}` signs in by `{setting}`, and only keys are read from profiles; set the \
                 variables that `aws configure export-credentials --profile {0} --format env` prints",
                self.name
            )));
        }
        let key = self.get("aws_access_key_id").zip(self.get("aws_secret_access_key"));
        Ok(key.map(|(key_id, secret_key)| AwsCredential { key_id, secret_key, token: self.get("aws_session_token") }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str) -> (bool, Profile) {
        let text = "[default]\nregion = us-east-2\n[profile lake] ; ours\n# region = old\nregion=eu-west-1\ns3 =\n  \
                    region = nested\naws_access_key_id = id\r\naws_secret_access_key = a=b\n[admin]\nrole_arn = arn\n";
        let mut profile = Profile { name: name.into(), settings: HashMap::new() };
        (profile.read(text), profile)
    }

    #[test]
    fn a_profile_has_its_own_settings() {
        let (_, lake) = read("lake");
        assert_eq!(lake.get("region").unwrap(), "eu-west-1");
        assert_eq!(lake.credential().unwrap().unwrap().secret_key, "a=b");
        assert!(read("default").1.credential().unwrap().is_none());
        assert!(!read("other").0);
    }

    #[test]
    fn a_role_is_refused() {
        assert!(read("admin").1.credential().unwrap_err().to_string().contains("`role_arn`"));
    }
}
