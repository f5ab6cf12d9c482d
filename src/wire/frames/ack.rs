//! Saying that messages have arrived.

use super::Value;
use crate::wire::Text;
use crate::wire::write::{ToJson, write_frame};

/// `receipt`: a listener has had a sender's messages up to `seq`. To the broker, `session_id` is the sender's; from
/// the broker, it is the recipient's.
#[derive(Debug)]
pub struct Receipt<'a> {
    pub session_id: Text<'a>,
    pub seq: u64,
}

impl<'a> Receipt<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [session_id, seq] = frame.fields(["sessionId", "seq"]);
        Some(Self {
            session_id: session_id.text()?,
            seq: seq.count()?,
        })
    }
}

impl ToJson for Receipt<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "receipt", |frame| {
            frame
                .add("sessionId", &self.session_id)
                .add("seq", self.seq);
        });
    }
}

/// `collected`: a listener has had the held message that came with this `mail` key.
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
