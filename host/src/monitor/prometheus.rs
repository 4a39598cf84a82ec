//! The metrics, in Prometheus's text format.

use super::{is_ready, labels};
use crate::{
    engine::{Run, Station, Traffic, process_cpu_time},
    terminal::redact,
};

type Sample = (Vec<(&'static str, String)>, f64);

pub fn render(run: &Run) -> String {
    let (figures, mut text) = (run.metrics.figures(), String::new());
    let mut family = |name: &str, help: &str, samples: Vec<Sample>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP pipeyard_{name} {help}\n# TYPE pipeyard_{name} {kind}\n");
        for (labels, value) in samples {
            let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).collect();
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            text += &format!("pipeyard_{name}{labels} {value}\n");
        }
    };
    let one = |value: Option<f64>| value.map(|value| (Vec::new(), value)).into_iter().collect();
    let records = |station| figures.stations.get(&station).map_or(0, |traffic| traffic.records) as f64;
    let by_stage = |value: fn(&Traffic) -> f64| {
        let sample = |(station, traffic): (&Station, &Traffic)| {
            let (stage, component) = labels(run, *station);
            (vec![("stage", stage), ("component", component)], value(traffic))
        };
        figures.stations.iter().map(sample).collect()
    };
    let emitters = run.pipeline.emitters.iter().enumerate();
    let written =
        emitters.map(|(index, (id, _))| (vec![("emitter", id.clone())], records(Station::Emitter(index, true))));
    let rejected = figures.reject_totals.iter().map(|((stage, cause), count)| {
        (vec![("stage", stage.replace('`', "")), ("cause", redact(cause))], *count as f64)
    });
    let checkpoint = figures.last_checkpoint;

    family(
        "ready",
        "1 while every component is open and the run is not stopping.",
        one(Some(u8::from(is_ready(run)).into())),
    );
    family("records_read_total", "Records taken from the source, bad ones too.", one(Some(records(Station::Decode))));
    family("records_written_total", "Records that an emitter has taken.", written.collect());
    family("records_rejected_total", "Records set aside as bad.", rejected.collect());
    family("stage_records_total", "Records out of each stage.", by_stage(|traffic| traffic.records as f64));
    family(
        "stage_bytes_total",
        "Bytes out of each stage: Arrow data, or encoded output.",
        by_stage(|traffic| traffic.bytes as f64),
    );
    family(
        "stage_busy_seconds_total",
        "Time at work, summed over threads.",
        by_stage(|traffic| traffic.busy.as_secs_f64()),
    );
    family(
        "stage_blocked_seconds_total",
        "Time that a stage's output waited for the next stage, summed over chunks.",
        by_stage(|traffic| traffic.blocked.as_secs_f64()),
    );
    family("source_lag_records", "Records that wait at the source.", one(figures.lag.map(|lag| lag as f64)));
    family(
        "watermark_seconds",
        "The source's watermark, since 1970.",
        one(figures.watermark.map(|ms| ms as f64 / 1e3)),
    );
    family("checkpoints_total", "Checkpoints committed.", one(Some(figures.checkpoints as f64)));
    family(
        "checkpoint_age_seconds",
        "Time since the last checkpoint.",
        one(checkpoint.map(|(at, _)| at.elapsed().as_secs_f64())),
    );
    family(
        "checkpoint_duration_seconds",
        "How long the last checkpoint took.",
        one(checkpoint.map(|(_, took)| took.as_secs_f64())),
    );
    family(
        "retries_total",
        "Tries that an outage made necessary.",
        one(Some(run.pipeline.services.control.retries() as f64)),
    );
    family("cpu_seconds_total", "CPU time of the host process.", one(Some(process_cpu_time().as_secs_f64())));
    text
}

fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
