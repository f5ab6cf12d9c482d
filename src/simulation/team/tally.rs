//! How often the interesting things happened, which shows that a run proves something.

use std::collections::BTreeMap;

use strum::VariantArray;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Case {
    JobRead,
    JobAnswered,
    JobWithdrawn,
    JobExpired,
    JobFailed,
    JobRedelivered,
    CrashWithJob,
    CopyRead,
    CopyRedelivered,
    CopyWithdrawn,
    EveryoneAnswered,
    SomeDidNotAnswer,
    ClaimGranted,
    ClaimGrantedAfterWait,
    ClaimRefused,
    ClaimTimedOut,
    ClaimLost,
    HolderDied,
    CrashWithClaim,
    ClaimInCycle,
    AskInCycleWithClaim,
    SessionCame,
    SessionDidNotCome,
}

#[derive(Debug, Default)]
pub struct Tally(BTreeMap<Case, u64>);

impl Tally {
    pub fn add(&mut self, case: Case) {
        *self.0.entry(case).or_default() += 1;
    }

    pub fn rarer_than(&self, count: u64) -> Vec<Case> {
        let cases = Case::VARIANTS.iter().copied();
        cases
            .filter(|case| self.0.get(case).copied().unwrap_or(0) < count)
            .collect()
    }
}
