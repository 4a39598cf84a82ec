//! The status page, in headless Chromium.

use std::process::Command;

use serde_json::json;

use super::succeed;
use crate::harness::{Running, Yard, checkpointed, free_port, pipeline, to_file, wait_until};

#[test]
fn the_page_draws_the_pipeline_and_keeps_text_as_text() {
    let (yard, port) = (Yard::new(), free_port());
    yard.write("<i>in/<img src=x onerror=document.body.remove()>.csv", "id,n\n1,10\n2,confidential\n");
    let source = json!({"csv-source": {"path": "<i>in/", "follow": true, "schema": {"n": "int64"}}});
    let mut spec = checkpointed(pipeline(source, to_file("parquet", "out/")), 10);
    spec["transforms"] = json!([{"check-transform": {"rules": {"<b>positive": "n < 0"}}}]);
    spec["on-error"] = json!({"policy": "skip"});
    let _run = Running::spawn(yard.run_command(&spec).args(["--listen", &port.to_string()]));
    wait_until("the records are checkpointed", || yard.checkpointed_records() == 2);

    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--virtual-time-budget=3500"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", yard.path("profile").display()));
    let page = succeed(chromium.arg("--dump-dom").arg(format!("http://127.0.0.1:{port}/")));
    let drawn = page.split("<script>").next().unwrap();
    for text in [
        "Pipeyard: running",
        "check-transform",
        "parquet-emitter",
        "% busy",
        "&lt;i&gt;in/&lt;img src=x",
        "&lt;b&gt;positive",
    ] {
        assert!(drawn.contains(text), "no {text:?} in {drawn}");
    }
    assert!(!drawn.contains("<img") && !drawn.contains("<i>") && !drawn.contains("confidential"), "{drawn}");
}
