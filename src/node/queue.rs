//! The idle queue and the barrier's ledger. Entries stay in JavaScript: a napi reference would be a GC root.

use napi::bindgen_prelude::Utf16String;
use napi_derive::napi;

use super::convert::{JsAddress, js_string, text};
use crate::queue::barrier::{self, Admission, Notice};
use crate::queue::{self, Entry, IdleQueue, Slot};

#[napi(object, object_to_js = false)]
pub struct JsEntry {
    pub from: JsAddress,
    pub is_ask: bool,
    pub timestamp: f64,
    pub run_id: Option<Utf16String>,
}

#[napi]
pub struct Claim(queue::Claim);

#[napi]
impl Claim {
    #[napi(catch_unwind)]
    pub fn slots(&self) -> Vec<f64> {
        self.0.slots().map(|slot| slot as f64).collect()
    }
}

#[napi]
#[derive(Default)]
pub struct Queue(IdleQueue);

#[napi]
impl Queue {
    #[napi(constructor, catch_unwind)]
    pub fn new() -> Self {
        Self::default()
    }

    #[napi(catch_unwind)]
    pub fn enqueue(&mut self, entry: JsEntry) -> f64 {
        let entry = Entry {
            from: entry.from.into(),
            is_ask: entry.is_ask,
            timestamp: entry.timestamp,
            run_id: entry.run_id.map(text),
        };
        self.0.enqueue(entry) as f64
    }

    #[napi(catch_unwind)]
    pub fn remove(&mut self, slot: f64) {
        self.0.remove(slot as Slot);
    }

    #[napi(catch_unwind)]
    pub fn drain(&mut self) -> Vec<f64> {
        self.0.drain().into_iter().map(|slot| slot as f64).collect()
    }

    #[napi(catch_unwind)]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[napi(catch_unwind)]
    pub fn claim(
        &mut self,
        run_id: Utf16String,
        targets: Vec<Utf16String>,
        terminal_at: f64,
    ) -> Claim {
        Claim(self.0.claim(
            &text(run_id),
            &targets.into_iter().map(text).collect::<Vec<_>>(),
            terminal_at,
        ))
    }

    /// Returns how many entries, counted from the claim's end, went back.
    #[napi(catch_unwind)]
    pub fn roll_back(&mut self, claim: &mut Claim, delivered: f64) -> f64 {
        self.0
            .roll_back(std::mem::take(&mut claim.0), delivered as usize) as f64
    }
}

#[napi(object, object_to_js = false)]
pub struct JsNotice {
    pub owner: u32,
    pub run_id: Utf16String,
    pub terminal_id: Utf16String,
    pub terminal_at: f64,
    pub source: Utf16String,
    pub targets: Vec<Utf16String>,
}

/// With `targets`, a handling to start; without, one to join.
#[napi(object, object_from_js = false)]
pub struct JsAdmission {
    pub ticket: u32,
    pub targets: Option<Vec<Utf16String>>,
}

#[napi]
#[derive(Default)]
pub struct Ledger(barrier::Ledger);

#[napi]
impl Ledger {
    #[napi(constructor, catch_unwind)]
    pub fn new() -> Self {
        Self::default()
    }

    #[napi(catch_unwind)]
    pub fn admit(&mut self, notice: JsNotice) -> Option<JsAdmission> {
        let notice = Notice {
            owner: notice.owner,
            run_id: text(notice.run_id),
            terminal_id: text(notice.terminal_id),
            terminal_at: notice.terminal_at,
            source: text(notice.source),
            targets: notice.targets.into_iter().map(text).collect(),
        };
        match self.0.admit(notice) {
            Admission::Ignore => None,
            Admission::Join(ticket) => Some(JsAdmission {
                ticket,
                targets: None,
            }),
            Admission::Start(ticket, targets) => Some(JsAdmission {
                ticket,
                targets: Some(targets.iter().map(js_string).collect()),
            }),
        }
    }

    #[napi(catch_unwind)]
    pub fn finish(&mut self, ticket: u32, drained: bool) {
        self.0.finish(ticket, drained);
    }
}
