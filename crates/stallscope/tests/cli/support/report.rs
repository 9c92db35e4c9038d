//! Questions that tests ask of a profile.

use serde_json::Value;

pub(crate) struct Report {
    pub(crate) hot: Value,
    pub(crate) quality: Value,
    pub(crate) folded: String,
}

#[track_caller]
pub(crate) fn assert_near(value: f64, expected: f64, margin: f64) {
    assert!((value - expected).abs() <= margin, "{value:.3} is not within {margin} of {expected}");
}

impl Report {
    pub(crate) fn samples(&self) -> u64 {
        self.hot["samples"].as_u64().unwrap()
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = &Value> {
        self.hot["functions"].as_array().unwrap().iter()
    }

    pub(crate) fn function(&self, name: &str) -> Option<&Value> {
        self.functions().find(|function| function["name"] == name)
    }

    /// The share of the weight that lies in functions for which `wanted` holds.
    pub(crate) fn share_where(&self, wanted: impl Fn(&Value) -> bool) -> f64 {
        let weights =
            self.functions().filter(|function| wanted(function)).map(|f| f["self_weight"].as_f64().unwrap());
        weights.sum::<f64>() / self.hot["weight"].as_f64().unwrap()
    }

    pub(crate) fn share(&self, name: &str) -> f64 {
        self.share_where(|function| function["name"] == name)
    }

    fn stacks(&self) -> impl Iterator<Item = (&str, f64)> {
        self.folded
            .lines()
            .map(|line| line.rsplit_once(' ').unwrap())
            .map(|(stack, count)| (stack, count.parse().unwrap()))
    }

    /// The samples whose folded stack has `frames`, as consecutive frames.
    pub(crate) fn samples_with(&self, frames: &str) -> f64 {
        self.stacks()
            .filter(|(stack, _)| format!(";{stack};").contains(&format!(";{frames};")))
            .map(|(_, count)| count)
            .sum()
    }

    pub(crate) fn share_with(&self, frames: &str) -> f64 {
        self.samples_with(frames) / self.stacks().map(|(_, count)| count).sum::<f64>()
    }

    /// The share of the stacks that reach their root.
    pub(crate) fn whole(&self) -> f64 {
        self.quality["complete"].as_f64().unwrap() / self.samples() as f64
    }

    /// The quality view's largest entry for unresolved addresses with this reason.
    pub(crate) fn miss(&self, reason: &str) -> Option<&Value> {
        self.quality["unresolved"].as_array().unwrap().iter().find(|cause| cause["reason"] == reason)
    }

    /// The share of the samples that have no name for this reason.
    pub(crate) fn unnamed(&self, reason: &str) -> f64 {
        self.share_where(|function| function["unresolved"] == reason)
    }

    /// Asserts that nearly all samples have `frames`, and that there are enough for that to mean something.
    #[track_caller]
    pub(crate) fn assert_mostly(&self, frames: &str) {
        assert!(
            self.samples() >= 50 && self.share_with(frames) > 0.85,
            "wanted {frames} in\n{}\n{:#}",
            self.folded,
            self.quality
        );
    }

    /// Asserts that 99% of the stacks reach their root.
    #[track_caller]
    pub(crate) fn assert_whole(&self) {
        assert!(self.whole() >= 0.99, "{}\n{:#}", self.folded, self.quality);
    }
}
