//! Lets a worker that would wait for a busy column inflate that column's next pages instead.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use parquet::{
    column::page::{Page, PageMetadata, PageReader},
    errors::Result,
};

const MOST_PAGES_AHEAD: usize = 2;

struct Shared {
    /// Held while a page is inflated and queued, which keeps them in order.
    source: Mutex<Box<dyn PageReader>>,
    ready: Mutex<VecDeque<Result<Option<Page>>>>,
}

/// One column's pages, of which some may be inflated already.
pub struct AheadPages(Arc<Shared>);

/// The columns of one lane.
#[derive(Default)]
pub struct Helpable(Mutex<Vec<Weak<Shared>>>);

impl Helpable {
    pub fn wrap(&self, pages: Box<dyn PageReader>) -> AheadPages {
        let shared = Arc::new(Shared { source: Mutex::new(pages), ready: Mutex::default() });
        let mut columns = self.0.lock();
        columns.retain(|column| column.strong_count() > 0);
        columns.push(Arc::downgrade(&shared));
        AheadPages(shared)
    }

    /// Inflates one page, if any is wanted. Waits for the page that is being inflated now.
    pub fn help(&self) -> bool {
        let columns: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        columns.iter().any(|column| {
            let mut source = column.source.lock();
            let is_wanted = {
                let ready = column.ready.lock();
                ready.len() < MOST_PAGES_AHEAD && ready.back().is_none_or(|last| matches!(last, Ok(Some(_))))
            };
            if is_wanted {
                let page = source.get_next_page();
                column.ready.lock().push_back(page);
            }
            is_wanted
        })
    }
}

impl Iterator for AheadPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for AheadPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let ready = || self.0.ready.lock().pop_front();
        ready().unwrap_or_else(|| {
            let mut source = self.0.source.lock();
            ready().unwrap_or_else(|| source.get_next_page())
        })
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        let mut source = self.0.source.lock();
        let mut ready = self.0.ready.lock();
        let page = match ready.front() {
            None => return source.peek_next_page(),
            Some(Ok(Some(page))) => page,
            Some(_) => return ready.pop_front().unwrap_or(Ok(None)).map(|_| None),
        };
        let is_dict = page.is_dictionary_page();
        let num_rows = if let Page::DataPageV2 { num_rows, .. } = page { Some(*num_rows as usize) } else { None };
        Ok(Some(PageMetadata { num_rows, num_levels: (!is_dict).then(|| page.num_values() as usize), is_dict }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        let mut source = self.0.source.lock();
        let ready = self.0.ready.lock().pop_front();
        ready.map_or_else(|| source.skip_next_page(), |page| page.map(drop))
    }
}
