//! Writing the outbox to the connection, for the first time or as a replay.

use crate::client::Client;
use crate::client::outbox::{Awaited, Pace};
use crate::time::Now;
use crate::wire::frames::{CaughtUp, Extras, ReplayFrame, ReplayWanted, TeamRequest, WithExtras};
use crate::wire::write::Json;

impl Client {
    /// Writes the calls that the window has room for. Only our broker needs a window.
    pub(super) fn write_calls(&mut self, now: Now) {
        if self.is_native() {
            self.write_calls_at(Pace::Windowed, now);
        } else {
            self.write_all_calls(now);
        }
    }

    pub(super) fn write_all_calls(&mut self, now: Now) {
        self.write_calls_at(Pace::Unlimited, now);
    }

    pub(super) fn handle_replay_wanted(&mut self, frame: &ReplayWanted, now: Now) {
        if !self.is_open() {
            return;
        }
        self.output.push(ReplayFrame(self.resume.presence()));
        if frame.with_unacked {
            self.write_unacked();
        } else {
            self.outbox.shrink_window();
        }
        self.replay_calls(now);
    }

    /// Writes the messages that have no receipt again. They are older than any pending call, and go first.
    pub(super) fn write_unacked(&mut self) {
        for unacked in self.outbox.unacked() {
            let extras = Extras {
                confirm: unacked.confirm,
                copy_for: Some(unacked.recipient.borrowed()),
                ..Extras::default()
            };
            self.output.push(WithExtras {
                send: unacked.frame,
                extras,
            });
        }
    }

    /// Starts again from the oldest pending call.
    pub(super) fn replay_calls(&mut self, now: Now) {
        self.outbox.start_replay();
        self.write_calls(now);
    }

    fn write_calls_at(&mut self, pace: Pace, now: Now) {
        if !self.is_open() {
            return;
        }
        let is_native = self.is_native();
        loop {
            while let Some(update) = self.outbox.pop_update() {
                self.resume.apply(update, now);
            }
            if self.outbox.finish_replay() {
                self.output.push(CaughtUp);
            }
            let Some(call) = self.outbox.write_next(pace) else {
                return;
            };
            match call.awaited {
                Awaited::Delivery(send) if is_native => {
                    let extras = Extras {
                        oldest: call.oldest.map_or(u64::MAX, |oldest| oldest.0),
                        wait: self.asks.wait(&send.id, now),
                        confirm: send.confirm,
                        copy_for: None,
                    };
                    self.output.push(WithExtras {
                        send: call.frame,
                        extras,
                    });
                }
                Awaited::Team(request) => {
                    self.output.push(Json::serialized(&TeamRequest {
                        request_id: call.id.0.to_string(),
                        call: request.after(now.steady.saturating_sub(call.made_at)),
                    }));
                }
                _ => {
                    self.output.push(call.frame);
                }
            }
        }
    }
}
