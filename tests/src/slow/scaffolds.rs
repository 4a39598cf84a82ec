//! From nothing to a running component, outside the checkout.

use std::process::Command;

use serde_json::json;

use super::{building, built_library, cargo, succeed};
use crate::harness::{Yard, pipeline, repository, to_file};

#[test]
fn every_kind_of_scaffold_builds_unedited_and_passes_its_test_and_the_kit() {
    let yard = Yard::new();
    // One folder for all, so that the SDK in it is built once.
    yard.call(&["plugins", "new", "acme"]).expect(0);
    for kind in ["source", "iterator", "fetcher", "transform", "parser", "format", "emitter", "store"] {
        yard.call(&["plugins", "new", &format!("{kind}/acme"), "--kind", kind]).expect(0);
        assert_eq!(yard.read(&format!("{kind}/acme/Cargo.toml")), yard.read("acme/Cargo.toml"));
        yard.write("acme/src/lib.rs", yard.read(&format!("{kind}/acme/src/lib.rs")));
        assert!(cargo(&yard.path("acme"), &["test"]).contains("test conforms ... ok"), "{kind}");
        cargo(&yard.path("acme"), &["build"]);
        yard.call(&["plugins", "check", &built_library("pipeyard_plugin_acme")]).expect(0);
    }
}

#[test]
fn a_plugin_is_installed_from_a_git_url_and_runs() {
    let yard = Yard::new();
    yard.call(&["plugins", "new", "squares"]).expect(0);
    let git = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm first";
    succeed(Command::new("sh").args(["-c", git]).current_dir(yard.path("squares")));
    succeed(building(&mut yard.command(&[
        "plugins",
        "install",
        &format!("file://{}", yard.path("squares").display()),
    ])));
    yard.run(&pipeline(json!({"squares-source": {"count": 2}}), to_file("jsonl", "out.jsonl"))).expect(0);
    assert_eq!(yard.jsonl("out.jsonl"), [json!({"n": 1, "square": 1}), json!({"n": 2, "square": 4})]);
}

#[test]
fn the_example_plugin_passes_its_tests_and_reads_parquet_out_of_an_archive() {
    let (yard, example) = (Yard::new(), repository().join("examples/tar-store"));
    cargo(&example, &["test", "--locked"]);
    cargo(&example, &["clippy", "--locked", "--all-targets", "--", "-D", "warnings"]);
    cargo(&example, &["build", "--locked"]);
    yard.call(&["plugins", "install", &built_library("pipeyard_plugin_tar_store")]).expect(0);
    yard.write_table("day/a.parquet", 0..5000);
    yard.write_table("day/b.parquet", 5000..6000);
    succeed(Command::new("tar").args(["-cf", "backup.tar", "day"]).current_dir(yard.path("")));
    yard.call(&["copy", "tar://backup.tar/day/*.parquet", "out.jsonl"]).expect(0);
    yard.expect_ids("out.jsonl", 0..6000);
}
