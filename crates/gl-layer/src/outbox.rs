//! One context's messages to the recorder.

use std::collections::VecDeque;

use stallscope_gl_channel::{Channel, Frame, Lane, Message};

pub(crate) struct Outbox {
    channel: &'static Channel,
    /// Taken at the first frame, since most contexts of a large program never have one.
    lane: Option<Lane>,
    /// What must not get lost, and must come before any frame.
    notices: VecDeque<Message>,
}

impl Outbox {
    pub(crate) fn new(channel: &'static Channel) -> Self {
        Self { channel, lane: None, notices: VecDeque::new() }
    }

    pub(crate) fn notify(&mut self, message: Message) {
        self.notices.push_back(message);
    }

    /// Returns whether there was room.
    pub(crate) fn send(&mut self, message: &Message) -> bool {
        self.lane = self.lane.take().or_else(|| self.channel.claim());
        let Some(lane) = &self.lane else { return false };
        while self.notices.pop_front_if(|notice| self.channel.send(lane, notice)).is_some() {}
        self.notices.is_empty() && self.channel.send(lane, message)
    }

    pub(crate) fn frame(&mut self, frame: Frame) {
        if !self.send(&Message::Frame(frame)) {
            self.channel.count_lost_frame();
        }
    }

    /// Frees the lane.
    pub(crate) fn close(&mut self) {
        self.lane.take().into_iter().for_each(|lane| self.channel.release(lane));
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.close();
    }
}
