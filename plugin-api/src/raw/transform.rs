use parking_lot::Mutex;
use pipeyard_abi::op;
use serde::{Deserialize, Serialize};

use super::opened;
use crate::{
    Epoch, Host, Records, Result, RunFacts, Snapshot, StatefulTransform, Transform, TransformStart, wire::interface,
};

interface! {
    /// See [`Transform`] and [`StatefulTransform`].
    trait RawTransform;
    /// A transform of any plugin.
    handle TransformHandle;

    op::transform::PLAN => fn plan(facts: &RunFacts) -> TransformPlan;
    op::transform::OPEN => fn open(start: &TransformStart) -> ();
    /// The watermark follows the records.
    op::transform::APPLY => fn apply(records: &Records, watermark: &Option<i64>) -> Records;
    op::transform::SNAPSHOT => fn snapshot(epoch: &Epoch) -> Snapshot;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TransformPlan {
    pub stateful: bool,
    pub used_columns: Option<Vec<String>>,
}

pub(crate) struct ErasedTransform<T>(T);

impl<T: Transform> ErasedTransform<T> {
    pub(crate) fn handle(options: &T::Options, host: &Host) -> Result<TransformHandle> {
        Ok(TransformHandle::new(Self(T::new(options, host)?)))
    }
}

impl<T: Transform> RawTransform for ErasedTransform<T> {
    fn plan(&self, _: &RunFacts) -> Result<TransformPlan> {
        Ok(TransformPlan { stateful: false, used_columns: self.0.used_columns() })
    }

    fn open(&self, _: &TransformStart) -> Result<()> {
        Ok(())
    }

    fn apply(&self, records: &Records, _: &Option<i64>) -> Result<Records> {
        joined(records.batches.iter().map(|batch| self.0.apply(batch)))
    }

    fn snapshot(&self, _: &Epoch) -> Result<Snapshot> {
        Ok(Snapshot::default())
    }
}

pub(crate) struct ErasedStateful<T: StatefulTransform> {
    options: T::Options,
    host: Host,
    transform: Mutex<Option<T>>,
}

impl<T: StatefulTransform> ErasedStateful<T> {
    pub(crate) fn handle(options: T::Options, host: &Host) -> TransformHandle {
        TransformHandle::new(Self { options, host: host.clone(), transform: Mutex::new(None) })
    }
}

impl<T: StatefulTransform> RawTransform for ErasedStateful<T> {
    fn plan(&self, facts: &RunFacts) -> Result<TransformPlan> {
        Ok(TransformPlan { stateful: true, used_columns: T::plan(&self.options, facts)? })
    }

    fn open(&self, start: &TransformStart) -> Result<()> {
        *self.transform.lock() = Some(T::open(&self.options, start.clone(), &self.host)?);
        Ok(())
    }

    fn apply(&self, records: &Records, watermark: &Option<i64>) -> Result<Records> {
        let mut slot = self.transform.lock();
        let transform = opened(slot.as_mut())?;
        let mut output = joined(records.batches.iter().map(|batch| transform.apply(batch)))?;
        if let Some(time) = watermark {
            output.extend(transform.advance(*time)?);
        }
        Ok(output)
    }

    fn snapshot(&self, epoch: &Epoch) -> Result<Snapshot> {
        opened(self.transform.lock().as_mut())?.snapshot(epoch)
    }
}

fn joined(outputs: impl Iterator<Item = Result<Records>>) -> Result<Records> {
    let mut all = Records::default();
    for output in outputs {
        all.extend(output?);
    }
    Ok(all)
}
