//! The two ways to install Pipeyard.

use std::{path::Path, process::Command};

use super::{building, cargo, succeed};
use crate::harness::{Yard, repository};

fn user(yard: &Yard, program: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(yard.path("")).env_clear().env("HOME", yard.path("home"));
    command
}

#[test]
fn the_package_runs_wherever_it_is_unpacked_and_through_a_link() {
    let yard = Yard::new();
    let [package] = repository().join("target/dist").read_dir().unwrap().collect::<Vec<_>>().try_into().unwrap();
    succeed(
        Command::new("tar")
            .arg("--strip-components=1")
            .arg("--one-top-level=odd place")
            .arg("-xf")
            .arg(package.unwrap().path())
            .current_dir(yard.path("")),
    );
    std::os::unix::fs::symlink(yard.path("odd place/pipeyard"), yard.path("link")).unwrap();
    let listed = succeed(&mut user(&yard, &yard.path("link"), &["components"]));
    assert_eq!(listed, yard.call(&["components"]).stdout);
    succeed(&mut user(
        &yard,
        &yard.path("link"),
        &["copy", yard.write_table("a.csv", 0..9), "a.jsonl", "--sql", "select id from input"],
    ));
    yard.expect_ids("a.jsonl", 0..9);
    assert!(yard.read("odd place/completions/pipeyard.bash").contains("checkpoint"));
    assert!(yard.read("odd place/THIRD-PARTY-LICENSES").contains("librdkafka"));
}

#[test]
fn cargo_install_gives_a_binary_that_runs_and_can_get_our_other_plugins() {
    let (yard, url) = (Yard::new(), format!("file://{}", repository().display()));
    cargo(&yard.path(""), &["install", "--locked", "--git", &url, "--root", ".", "pipeyard"]);
    let program = yard.path("bin/pipeyard");
    succeed(&mut user(&yard, &program, &["copy", yard.write_table("a.csv", 0..9), "a.parquet"]));
    yard.expect_ids("a.parquet", 0..9);
    succeed(building(&mut user(&yard, &program, &["plugins", "install", "pipes"])));
    assert!(succeed(&mut user(&yard, &program, &["components"])).contains("file-system-fetcher"));
}
