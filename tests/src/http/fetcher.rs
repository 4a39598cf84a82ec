use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use super::server::{Answer, Web};
use crate::harness::{Yard, free_port, to_file};

/// Each tuple is its id, and what it has besides.
fn spec(yard: &Yard, options: Value, tuples: &[(&str, Value)]) -> Value {
    let line = |(id, tuple): &(&str, Value)| {
        let mut tuple = tuple.clone();
        (tuple["id"], tuple["fetcher"], tuple["emitter"]) = ((*id).into(), "web".into(), "out".into());
        format!("{tuple}\n")
    };
    json!({
        "pipes-iterator": {"json-pipes-iterator": {"jsonPath": yard.write("tuples.jsonl", tuples.iter().map(line).collect::<String>())}},
        "fetchers": {"web": {"http-fetcher": options}},
        "emitters": {"out": to_file("jsonl", "out.jsonl")},
    })
}

fn key(url: String) -> Value {
    json!({"fetchKey": url})
}

fn result(yard: &Yard, id: &str) -> Value {
    yard.jsonl("out.jsonl").into_iter().find(|row| row["id"] == id).unwrap()
}

fn text(body: &str) -> Answer {
    Answer::new(200, body).with("Content-Type", "text/plain")
}

#[test]
fn documents_are_fetched_and_a_bad_link_fails_alone() {
    let other = Web::start(|_| text("moved here"));
    let elsewhere = other.url.clone();
    let web = Web::start(move |asked| match &*asked.target {
        "/moved" => Answer::new(302, "").with("Location", format!("{elsewhere}/new?sig=secret")),
        "/missing" => Answer::new(404, ""),
        "/ranges" => Answer::new(206, "two").with("Content-Range", "bytes 4-6/13"),
        _ => text("one two three").with("X-Note", "a").with("X-Note", "b"),
    });
    let at = |path: &str| key(format!("{}/{path}", web.url));
    let part = |path: &str| json!({"fetchKey": at(path)["fetchKey"], "fetchRangeStart": 4, "fetchRangeEnd": 6});
    let dead = key(format!("http://127.0.0.1:{}/", free_port()));
    let tuples = [
        ("whole", at("a")),
        ("moved", at("moved")),
        ("ranges", part("ranges")),
        ("cut", part("a")),
        ("missing", at("missing")),
        ("dead", dead),
    ];
    let options = json!({
        "maxRedirects": 1, "maxSpoolSize": 10, "httpHeaders": ["X-Note"], "userName": "ann", "password": "pass",
        "httpRequestHeaders": {"map": {"X-Api-Key": ["sesame"]}},
    });
    let yard = Yard::new();
    yard.run(&spec(&yard, options, &tuples)).expect(3).says(&["404", "refused"]);
    for (id, content) in [("whole", "one two th"), ("moved", "moved here"), ("ranges", "two"), ("cut", "two")] {
        let found = result(&yard, id);
        assert_eq!(found["content"].as_str().unwrap().trim(), content);
        assert_eq!(found["metadata"]["http-connection:fetch-truncated"] == "true", id == "whole", "{found}");
    }
    assert_eq!(result(&yard, "whole")["metadata"]["http-header:X-Note"], json!(["a", "b"]));
    assert_eq!(result(&yard, "moved")["metadata"]["http-connection:target-url"], format!("{}/new", other.url));
    assert!(web.take().iter().all(|asked| asked.headers["authorization"] == "Basic YW5uOnBhc3M="));
    let abroad = &other.take()[0].headers;
    assert!(!abroad.contains_key("authorization") && !abroad.contains_key("x-api-key"), "{abroad:?}");
}

#[test]
fn it_goes_through_a_proxy_and_refuses_what_it_cannot_do() {
    let (yard, proxy, origin) = (Yard::new(), Web::start(|_| text("by proxy")), Web::start(|_| text("direct")));
    let port: u16 = proxy.url.rsplit(':').next().unwrap().parse().unwrap();
    let tuples = [("a", key(format!("{}/a", origin.url)))];
    for options in [json!({"verifySsl": false}), json!({"authScheme": "ntlm"})] {
        yard.run(&spec(&yard, options, &tuples)).expect(2);
    }
    yard.run(&spec(&yard, json!({"proxyHost": "127.0.0.1", "proxyPort": port}), &tuples)).expect(0);
    assert_eq!((proxy.take_targets(), origin.count()), (vec![format!("{}/a", origin.url)], 0));
}

#[test]
fn tokens_are_signed_as_openssl_signs() {
    let (yard, web) = (Yard::new(), Web::start(|_| text("signed in")));
    let openssl = |words: &str| {
        let output =
            std::process::Command::new("openssl").args(words.split(' ')).current_dir(yard.path("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    openssl("genrsa -out key.pem 2048");
    let private_key = BASE64_STANDARD.encode(openssl("pkcs8 -topk8 -nocrypt -in key.pem -outform DER"));
    for (option, secret, signing) in
        [("jwtSecret", "sesame", "-hmac sesame"), ("jwtPrivateKeyBase64", &private_key, "-sign key.pem")]
    {
        let run = Yard::new();
        run.run(&spec(&run, json!({option: secret, "jwtIssuer": "us"}), &[("a", key(web.url.clone()))])).expect(0);
        let bearer = web.take()[0].headers["authorization"].replace("Bearer ", "");
        let (signed, signature) = bearer.rsplit_once('.').unwrap();
        let expected = openssl(&format!("dgst -sha256 -binary {signing} {}", yard.write("signed", signed)));
        assert_eq!(signature, BASE64_URL_SAFE_NO_PAD.encode(expected));
        let claims = BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&claims).unwrap()["iss"], "us");
    }
}
