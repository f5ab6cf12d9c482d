//! Saying that messages have arrived.

use super::{Refusal, Value};
use crate::wire::Text;
use crate::wire::write::{ToJson, write_frame};

/// `receipt`. To the broker: the messages up to `seq` from the sender `session_id` have been read. From the broker: the
/// recipient `session_id` has had them, and their sender need not keep them any longer.
#[derive(Debug)]
pub struct Receipt<'a> {
    pub session_id: Text<'a>,
    pub seq: u64,
    /// From the broker: why the one message that it covers will not be read.
    pub refusal: Option<Refusal<'a>>,
}

impl<'a> Receipt<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [session_id, seq] = frame.fields(["sessionId", "seq"]);
        Some(Self {
            session_id: session_id.text()?,
            seq: seq.count()?,
            refusal: Refusal::read(frame),
        })
    }
}

impl ToJson for Receipt<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "receipt", |frame| {
            frame
                .add("sessionId", &self.session_id)
                .add("seq", self.seq);
            if let Some(refusal) = &self.refusal {
                refusal.write(frame);
            }
        });
    }
}

/// `collected`: the message that came with this `mail` key has been read.
#[derive(Debug)]
pub struct MailAck<'a> {
    pub mail: Text<'a>,
}

impl<'a> MailAck<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [mail] = frame.fields(["mail"]);
        Some(Self { mail: mail.text()? })
    }
}

impl ToJson for MailAck<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "collected", |frame| {
            frame.add("mail", &self.mail);
        });
    }
}

/// `parted`: a recipient that owes receipts has gone. Unless `for_good`, it may resume.
#[derive(Debug)]
pub struct PeerGone<'a> {
    pub session_id: Text<'a>,
    pub for_good: bool,
}

impl<'a> PeerGone<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [session_id, for_good] = frame.fields(["sessionId", "forGood"]);
        Some(Self {
            session_id: session_id.text()?,
            for_good: for_good.is_true(),
        })
    }
}

impl ToJson for PeerGone<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "parted", |frame| {
            frame
                .add("sessionId", &self.session_id)
                .add("forGood", self.for_good);
        });
    }
}
