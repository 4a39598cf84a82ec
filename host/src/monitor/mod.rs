//! `run --listen`: a read-only window on a run, for probes, Prometheus and people.

mod prometheus;
mod server;
mod status;

use std::net::TcpListener;

use pipeyard_plugin::{Error, ErrorKind, Result};
use server::Response;

use crate::engine::{Run, Station};

const PAGE: &str = include_str!("page.html");

/// A bare port is on loopback, so that nothing is exposed unless an address says so.
pub fn bind(address: &str) -> Result<TcpListener> {
    let port = address.trim_start_matches(':').parse::<u16>();
    let bound = port.map_or_else(|_| TcpListener::bind(address), |port| TcpListener::bind(("127.0.0.1", port)));
    let listener =
        bound.map_err(|error| Error::of(ErrorKind::Options, format!("cannot listen on {address}: {error}")))?;
    log::info!("status and metrics are at http://{}/", listener.local_addr()?);
    Ok(listener)
}

/// Answers requests while `work` runs.
pub fn serving<R>(listener: &TcpListener, run: &Run, work: impl FnOnce() -> R) -> R {
    let route = |path: &str| match path {
        "/" => Response::ok("text/html; charset=utf-8", PAGE.into()),
        "/health" => Response::text(200, "alive"),
        "/ready" if is_ready(run) => Response::text(200, "ready"),
        "/ready" => Response::text(503, "starting, stopping or waiting out an outage"),
        "/metrics" => Response::ok("text/plain; version=0.0.4; charset=utf-8", prometheus::render(run)),
        "/status.json" => Response::ok("application/json", status::render(run).to_string()),
        _ => Response::text(404, "there is no such page"),
    };
    server::serving(listener, &route, work)
}

fn is_ready(run: &Run) -> bool {
    run.metrics.update(|figures| figures.ready) && run.pipeline.services.control.signal().is_none()
}

/// A station's name, and its component's.
fn labels(run: &Run, station: Station) -> (String, String) {
    let pipeline = run.pipeline;
    let source = || pipeline.source.spec.name.clone();
    match station {
        Station::Read if pipeline.facts.documents => ("fetch and parse".into(), source()),
        Station::Read => ("read".into(), source()),
        Station::Decode => ("decode".into(), source()),
        Station::Transform(index, ordered) => {
            let half = if ordered { " in order" } else { "" };
            (format!("transform {}{half}", index + 1), pipeline.transforms[index].spec.name.clone())
        }
        Station::Gather => ("gather".into(), "pipeyard".into()),
        Station::Emitter(index, writes) => {
            let (id, emitter) = &pipeline.emitters[index];
            (format!("{} {id}", if writes { "write" } else { "encode" }), emitter.spec.name.clone())
        }
        Station::Checkpoint => ("checkpoint".into(), "pipeyard".into()),
    }
}
