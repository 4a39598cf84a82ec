//! What the status page shows. It works out rates from one answer to the next.

use serde_json::{Value, json};

use super::{is_ready, labels};
use crate::{
    engine::{RejectNote, Run, Station, Traffic},
    pipeline::Guarantee,
    terminal::redact,
};

pub fn render(run: &Run) -> Value {
    let (pipeline, figures) = (run.pipeline, run.metrics.figures());
    let stage = |(station, traffic): (&Station, &Traffic)| {
        let (name, component) = labels(run, *station);
        let (node, location) = match *station {
            Station::Read | Station::Decode => ("source".into(), &*pipeline.source.plan.location),
            Station::Transform(index, _) => (format!("transform {index}"), ""),
            Station::Emitter(index, _) => (format!("emitter {index}"), &*pipeline.emitters[index].1.plan.location),
            Station::Gather | Station::Checkpoint => ("host".into(), ""),
        };
        json!({
            "name": name,
            "node": node,
            "component": component,
            "location": redact(location),
            "threads": if station.is_serial() { 1 } else { run.threads },
            "records": traffic.records,
            "busySeconds": traffic.busy.as_secs_f64(),
        })
    };
    let reject = |note: &RejectNote| {
        json!({
            "time": jiff::Timestamp::try_from(note.time).map(|time| format!("{time:.0}")).ok(),
            "stage": note.stage.to_string().replace('`', ""),
            "cause": redact(&note.cause),
            "position": note.position.as_deref().map(redact),
        })
    };
    let state = match (pipeline.services.control.signal(), is_ready(run), figures.surveying) {
        (Some(_), ..) => "stopping",
        (_, false, _) => "connecting",
        (_, _, true) => "scanning for types",
        _ => "running",
    };
    json!({
        "source": redact(&pipeline.origin()),
        "state": state,
        "guarantee": Guarantee::of(pipeline).to_string().replace('`', ""),
        "read": figures.counts.read,
        "written": figures.counts.most_written(),
        "rejected": figures.counts.rejected,
        "done": figures.total.filter(|&total| total > 0).map(|total| figures.counts.progress as f64 / total as f64),
        "lag": figures.lag,
        "watermarkMs": figures.watermark,
        "checkpointAgeSeconds": figures.last_checkpoint.map(|(at, _)| at.elapsed().as_secs_f64()),
        "retries": pipeline.services.control.retries(),
        "stages": figures.stations.iter().map(stage).collect::<Value>(),
        "rejects": figures.latest_rejects.iter().map(reject).collect::<Value>(),
    })
}
