//! Claiming files. What is held is judged by what the processes have been told.

use super::Story;
use super::calls::Call;
use super::tally::Case;
use crate::error::{Code, Error};
use crate::simulation::world::Verdict;
use crate::time::Millis;
use crate::wire::frames::{FileClaim, TeamCall};

/// Each with a bit for every file that it covers, so that the broker's matching of globs is not its own judge.
const PATHS: [(&str, u8); 7] = [
    ("/r/a.md", 0b00001),
    ("/r/b.md", 0b00010),
    ("/r/src/x.rs", 0b00100),
    ("/r/src/y.rs", 0b01000),
    ("/r/src/deep/z.rs", 0b10000),
    ("/r/src/*.rs", 0b01100),
    ("/r/src/**", 0b11100),
];

pub struct Claim {
    id: String,
    files: u8,
    pub is_held: bool,
}

impl Story<'_> {
    pub(super) fn claim(&mut self, peer: usize) {
        if self.peers[peer].is_blocked() {
            return;
        }
        let id = format!("c{}", self.rng.u32(..));
        let mut paths = Vec::new();
        let mut files = 0;
        for _ in 0..self.rng.u8(1..3) {
            let (path, covered) = PATHS[self.rng.usize(..PATHS.len())];
            paths.push(path.to_owned());
            files |= covered;
        }
        let wait_ms = if self.rng.u8(..4) == 0 {
            0
        } else {
            self.patience()
        };
        let claim = FileClaim {
            id: id.clone(),
            paths,
            reason: String::new(),
        };
        let call = Call::Claim {
            id: id.clone(),
            since: self.world.clock,
            wait_ms,
        };
        if self.call(peer, TeamCall::Claim { claim, wait_ms }, call) {
            self.peers[peer].claims.push(Claim {
                id,
                files,
                is_held: false,
            });
        }
    }

    /// This may give up one that is still awaited.
    pub(super) fn release_one(&mut self, peer: usize) {
        let claims = &mut self.peers[peer].claims;
        if !claims.is_empty() {
            let id = Some(claims.remove(self.rng.usize(..claims.len())).id);
            self.call(peer, TeamCall::Release { id }, Call::Release);
        }
    }

    pub(super) fn release_all(&mut self, peer: usize) {
        self.peers[peer].claims.clear();
        self.call(peer, TeamCall::Release { id: None }, Call::Release);
    }

    pub(super) fn conclude_claim(
        &mut self,
        peer: usize,
        id: &str,
        waited: Millis,
        wait_ms: Millis,
        result: Result<(), Error>,
    ) -> Verdict {
        let claims = &mut self.peers[peer].claims;
        let Some(place) = claims.iter().position(|claim| claim.id == id) else {
            return Ok(());
        };
        let Err(why) = result else {
            claims[place].is_held = true;
            self.tally.add(match waited {
                0..500 => Case::ClaimGranted,
                _ => Case::ClaimGrantedAfterWait,
            });
            return self.check_claims();
        };
        claims.remove(place);
        self.tally.add(match why.code {
            Code::Claimed if waited >= wait_ms => Case::ClaimRefused,
            Code::Timeout if waited >= wait_ms => Case::ClaimTimedOut,
            Code::Deadlock => Case::ClaimInCycle,
            _ => return Err(format!("claim {id} has ended for no reason: {why}")),
        });
        Ok(())
    }

    pub(super) fn lose_claim(&mut self, peer: usize, id: &str) -> Verdict {
        let peer = &mut self.peers[peer];
        if !peer.is_late {
            return Err(format!(
                "claim {id} is lost, though its holder came in time"
            ));
        }
        self.tally.add(Case::ClaimLost);
        peer.claims.retain(|claim| claim.id != id);
        Ok(())
    }

    pub(super) fn check_claims(&self) -> Verdict {
        let mut taken = 0;
        for (index, peer) in self.peers.iter().enumerate() {
            if !peer.is_live || peer.is_late {
                continue;
            }
            let held = peer.claims.iter().filter(|claim| claim.is_held);
            let files = held.fold(0, |files, claim| files | claim.files);
            if taken & files != 0 {
                return Err(format!("the claims of process {index} overlap another's"));
            }
            taken |= files;
        }
        Ok(())
    }
}
