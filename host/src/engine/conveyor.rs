//! Takes items through a row of stages on a pool of threads.
//!
//! A thread carries its item as far as it can, while the item is in its cache. An ordered stage takes items one at a
//! time in the order that they were fed; a thread that comes out of turn parks its item there and finds other work.
//! Feeding stops while too much is parked, which bounds memory and passes back-pressure to the source.

use std::collections::BTreeMap;

use parking_lot::{Condvar, Mutex, MutexGuard};
use pipeyard_plugin::{Error, ErrorKind, Result};

const MOST_PARKED_ITEMS: usize = 1024;

pub enum Fed<T> {
    Item(T),
    Nothing,
    End,
}

pub trait Line: Sync {
    type Item: Send;

    /// For each stage, whether it is ordered.
    fn ordered(&self) -> Vec<bool>;

    /// Called by one thread at a time. That thread runs the first stage next, unless that is ordered.
    fn feed(&self) -> Result<Fed<Self::Item>>;

    fn work(&self, stage: usize, item: &mut Self::Item) -> Result<()>;

    fn bytes(&self, item: &Self::Item) -> usize;

    /// The first error has happened: calls that are under way should give up.
    fn cancel(&self);
}

struct Board<T> {
    /// For each stage, the number of the item that it takes next.
    turns: Vec<u64>,
    /// By stage and item number, with their bytes.
    parked: BTreeMap<(usize, u64), (T, usize)>,
    parked_bytes: usize,
    fed: u64,
    finished: u64,
    feeding: bool,
    ended: bool,
    error: Option<Error>,
}

struct Conveyor<'a, L: Line> {
    line: &'a L,
    ordered: Vec<bool>,
    most_parked_bytes: usize,
    board: Mutex<Board<L::Item>>,
    changed: Condvar,
}

/// Returns once the feed has ended and every item has passed every stage, or with the first error.
pub fn run<L: Line>(line: &L, threads: usize, most_parked_bytes: usize) -> Result<()> {
    let ordered = line.ordered();
    let board = Board {
        turns: vec![0; ordered.len()],
        parked: BTreeMap::new(),
        parked_bytes: 0,
        fed: 0,
        finished: 0,
        feeding: false,
        ended: false,
        error: None,
    };
    let conveyor = Conveyor { line, ordered, most_parked_bytes, board: Mutex::new(board), changed: Condvar::new() };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // The same stack as the main thread's, for deeply nested records.
            let thread = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, || conveyor.serve());
            if let Err(error) = thread {
                conveyor.fail(Error::from(error).context("cannot start a thread"));
            }
        }
        conveyor.serve();
    });
    conveyor.board.into_inner().error.map_or(Ok(()), Err)
}

impl<L: Line> Conveyor<'_, L> {
    fn serve(&self) {
        // Without this, the other threads would wait for ever for the item that a panicking one held.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.work_until_done()));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::of(ErrorKind::Panic, "Pipeyard panicked"))) {
            self.fail(error);
        }
    }

    fn fail(&self, error: Error) {
        self.board.lock().error.get_or_insert(error);
        self.line.cancel();
        self.changed.notify_all();
    }

    fn work_until_done(&self) -> Result<()> {
        let mut board = self.board.lock();
        while board.error.is_none() && !(board.ended && board.finished == board.fed) {
            // Later stages first: they free memory.
            let due = (0..self.ordered.len()).rev().map(|stage| (stage, board.turns[stage]));
            if let Some((stage, number)) = { due }.find(|key| board.parked.contains_key(key)) {
                let Some((item, bytes)) = board.parked.remove(&(stage, number)) else { continue };
                board.parked_bytes -= bytes;
                self.carry(&mut board, stage, number, item)?;
            } else if !board.feeding && !board.ended && self.has_room(&board) {
                self.feed(&mut board)?;
            } else {
                self.changed.wait(&mut board);
            }
        }
        self.changed.notify_all();
        Ok(())
    }

    fn has_room(&self, board: &Board<L::Item>) -> bool {
        board.parked_bytes <= self.most_parked_bytes && board.parked.len() < MOST_PARKED_ITEMS
    }

    fn feed(&self, board: &mut MutexGuard<Board<L::Item>>) -> Result<()> {
        board.feeding = true;
        let fed = MutexGuard::unlocked(board, || self.line.feed())?;
        board.feeding = false;
        match fed {
            Fed::Item(item) => {
                let number = board.fed;
                board.fed += 1;
                return self.carry(board, 0, number, item);
            }
            Fed::Nothing => {}
            Fed::End => board.ended = true,
        }
        Ok(())
    }

    fn carry(&self, board: &mut MutexGuard<Board<L::Item>>, from: usize, number: u64, mut item: L::Item) -> Result<()> {
        for (stage, &ordered) in self.ordered.iter().enumerate().skip(from) {
            if ordered && board.turns[stage] != number {
                let bytes = self.line.bytes(&item);
                board.parked_bytes += bytes;
                board.parked.insert((stage, number), (item, bytes));
                return Ok(());
            }
            // Whatever brought this thread here may have left work for another.
            self.changed.notify_one();
            MutexGuard::unlocked(board, || self.line.work(stage, &mut item))?;
            if board.error.is_some() {
                break;
            }
            board.turns[stage] += u64::from(ordered);
        }
        // Dropping may call into plugins.
        MutexGuard::unlocked(board, || drop(item));
        board.finished += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;

    #[derive(Default)]
    struct Numbers {
        fed: AtomicU64,
        seen: [Mutex<Vec<u64>>; 2],
        most_ahead: AtomicU64,
        fails_at: Option<u64>,
    }

    const COUNT: u64 = 3000;

    impl Line for Numbers {
        type Item = u64;

        fn ordered(&self) -> Vec<bool> {
            vec![false, true, false, true]
        }

        fn feed(&self) -> Result<Fed<u64>> {
            let number = self.fed.fetch_add(1, SeqCst);
            self.most_ahead.fetch_max(number - self.seen[1].lock().len() as u64, SeqCst);
            Ok(if number < COUNT { Fed::Item(number) } else { Fed::End })
        }

        fn work(&self, stage: usize, item: &mut u64) -> Result<()> {
            match stage {
                2 if self.fails_at == Some(*item) => return Err(Error::new("broken")),
                1 | 3 => self.seen[stage / 2].lock().push(*item),
                _ if fastrand::Rng::with_seed(*item + stage as u64).u8(..) < 4 => {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
                _ => {}
            }
            Ok(())
        }

        fn bytes(&self, _: &u64) -> usize {
            10
        }

        fn cancel(&self) {}
    }

    #[test]
    fn ordered_stages_see_every_item_in_order_with_few_in_flight() {
        for threads in [1, 2, 7] {
            let line = Numbers::default();
            run(&line, threads, 50).unwrap();
            assert!(line.seen.iter().all(|seen| seen.lock().iter().copied().eq(0..COUNT)));
            assert!(line.most_ahead.into_inner() <= 5 + threads as u64);
        }
    }

    #[test]
    fn nothing_after_a_failed_item_is_delivered() {
        let line = Numbers { fails_at: Some(700), ..Numbers::default() };
        assert_eq!(run(&line, 4, 50).unwrap_err().to_string(), "broken");
        assert!(line.seen[1].lock().iter().all(|&number| number < 700));
    }
}
