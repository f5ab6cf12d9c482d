//! Reading a frame that a broker has sent.

use super::frames::{
    AskEnded, Authorized, ClaimLost, Delivery, DeliveryFields, ErrorFrame, Fetched, Held, Incoming,
    IncomingFields, MailWaiting, PeerGone, PresenceAnswer, PresenceUpdate, Receipt, RecipientLeft,
    Registered, RegistrationFailed, Relay, ReplayWanted, SessionJoined, SessionLeft, Sessions,
    Statuses, SupervisorMoved, TeamAnswer, Withdraw,
};
use super::json::{self, SyntaxError, Value};
use super::record::Session;

/// A broker's frame.
#[derive(Debug)]
#[expect(missing_docs, reason = "each frame's type has its description")]
#[expect(
    clippy::large_enum_variant,
    reason = "a frame lives on the stack for one call, and boxing would allocate"
)]
pub enum BrokerFrame<'a> {
    Registered(Registered<'a>),
    RegistrationFailed(RegistrationFailed<'a>),
    Sessions(Sessions<'a>),
    Authorized(Authorized<'a>),
    Message(Incoming<'a>),
    Delivery(Delivery<'a>),
    SessionJoined(SessionJoined<Session<'a>>),
    SessionLeft(SessionLeft<'a>),
    PresenceUpdate(PresenceUpdate<Session<'a>>),
    Presence(PresenceAnswer<'a>),
    Error(ErrorFrame<'a>),
    Receipt(Receipt<'a>),
    PeerGone(PeerGone<'a>),
    ReplayWanted(ReplayWanted),
    SupervisorMoved(SupervisorMoved<'a>),
    MailWaiting(MailWaiting<'a>),
    Fetched(Fetched<'a>),
    Withdraw(Withdraw<'a>),
    AskEnded(AskEnded<'a>),
    Statuses(Statuses<'a>),
    TeamAnswer(TeamAnswer<'a>),
    ClaimLost(ClaimLost<'a>),
    Relay(Relay),
    GroupChanged,
    Held(Held<'a>),
    RecipientLeft(RecipientLeft<'a>),
    /// A type that this broker is not known to send. A newer one may, so the client skips it.
    Unknown,
}

/// How far a session has come, which decides what a broker may send it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Before `registered`.
    Registering,
    /// Registered with a broker that knows only the reference's frames.
    Plain,
    /// Registered with our broker.
    Native,
}

/// Why a payload is no broker frame.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadFrame {
    /// It is not JSON.
    #[error("Failed to parse intercom message: {0}")]
    Syntax(#[from] SyntaxError),
    /// It is JSON, but not a frame that a broker may send here.
    #[error("Failed to handle intercom message: {0}")]
    Unfit(String),
}

impl<'a> BrokerFrame<'a> {
    /// Reads a payload. `type` may come last, so the first pass keeps the fields of a message and of a send's answer,
    /// which are scanned only once. The other frames scan their text again.
    pub fn parse(payload: &'a str, stage: Stage) -> Result<Self, BadFrame> {
        let mut kind = Value::default();
        let mut incoming = IncomingFields::default();
        let mut delivery = DeliveryFields::default();
        let frame = json::parse(payload, |scanner| {
            scanner.object(|key, scanner| {
                if key == b"type" {
                    kind = scanner.value()?;
                } else if !incoming.scan_field(key, scanner)? {
                    delivery.scan_field(key, scanner)?;
                }
                Ok(())
            })
        })?;

        let unfit = |problem| Err(BadFrame::Unfit(problem));
        let Some(kind) = kind.text() else {
            return unfit("Invalid broker message".into());
        };
        let is_registered = stage != Stage::Registering;
        let is_native = stage == Stage::Native;
        let read = match kind.as_bytes() {
            b"message" => incoming.check().map(Self::Message),
            b"delivered" => delivery.delivered().map(Self::Delivery),
            b"delivery_failed" => delivery.failed().map(Self::Delivery),
            b"registered" => Registered::read(frame).map(Self::Registered),
            b"registration_failed" => RegistrationFailed::read(frame).map(Self::RegistrationFailed),
            b"sessions" => Sessions::read(frame).map(Self::Sessions),
            b"supervisor_authorized" => Authorized::read(frame).map(Self::Authorized),
            b"session_joined" => SessionJoined::read(frame).map(Self::SessionJoined),
            b"session_left" => SessionLeft::read(frame).map(Self::SessionLeft),
            b"presence_update" => PresenceUpdate::read(frame).map(Self::PresenceUpdate),
            b"presence_ack" => PresenceAnswer::read_ack(frame).map(Self::Presence),
            b"presence_failed" => PresenceAnswer::read_failed(frame).map(Self::Presence),
            b"error" => ErrorFrame::read(frame).map(Self::Error),
            b"queued" if !is_native => Held::read(frame).map(Self::Held),
            b"peer_disconnected" if !is_native => {
                RecipientLeft::read(frame).map(Self::RecipientLeft)
            }
            b"receipt" if is_native => Receipt::read(frame).map(Self::Receipt),
            b"parted" if is_native => PeerGone::read(frame).map(Self::PeerGone),
            b"rewind" if is_native => Some(Self::ReplayWanted(ReplayWanted::read(frame))),
            b"supervisor" if is_native => SupervisorMoved::read(frame).map(Self::SupervisorMoved),
            b"mail" if is_native => MailWaiting::read(frame).map(Self::MailWaiting),
            b"taken" if is_native => Fetched::read(frame).map(Self::Fetched),
            b"withdraw" if is_native => Withdraw::read(frame).map(Self::Withdraw),
            b"ask_ended" if is_native => AskEnded::read(frame).map(Self::AskEnded),
            b"statuses" if is_native => Statuses::read(frame).map(Self::Statuses),
            b"result" if is_native => TeamAnswer::read(frame).map(Self::TeamAnswer),
            b"claim_lost" if is_native => ClaimLost::read(frame).map(Self::ClaimLost),
            b"relay" if is_native => Relay::read(frame).map(Self::Relay),
            b"changed" if is_native => Some(Self::GroupChanged),
            _ => return Ok(Self::Unknown),
        };
        if !is_registered && kind != *"registered" && kind != *"registration_failed" {
            return unfit(format!("Received {kind} before registered"));
        }
        match read {
            Some(Self::Registered(_)) if is_registered => {
                unfit("Received duplicate registered message".into())
            }
            Some(frame) => Ok(frame),
            None if kind == *"message" => unfit("Invalid message event".into()),
            None => unfit(format!("Invalid {kind} message")),
        }
    }
}
