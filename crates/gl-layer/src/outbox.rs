//! One context's messages to the recorder.

use std::collections::VecDeque;

use stallscope_gl_channel::{Channel, Frame, Message, RingWriter};

pub(crate) struct Outbox {
    channel: &'static Channel,
    /// Taken at the first frame, since most contexts of a large program never have one.
    ring: Option<RingWriter>,
    /// Messages that must not be dropped, and must come before any frame.
    notices: VecDeque<Message>,
}

impl Outbox {
    pub(crate) fn new(channel: &'static Channel) -> Self {
        Self { channel, ring: None, notices: VecDeque::new() }
    }

    pub(crate) fn notify(&mut self, message: Message) {
        self.notices.push_back(message);
    }

    /// Returns whether there was room.
    pub(crate) fn send(&mut self, message: &Message) -> bool {
        self.ring = self.ring.take().or_else(|| self.channel.claim());
        let Some(ring) = &self.ring else { return false };
        while self.notices.pop_front_if(|notice| self.channel.send(ring, notice)).is_some() {}
        self.notices.is_empty() && self.channel.send(ring, message)
    }

    pub(crate) fn frame(&mut self, frame: Frame) {
        if !self.send(&Message::Frame(frame)) {
            self.channel.count_lost_frame();
        }
    }

    /// Frees the ring.
    pub(crate) fn close(&mut self) {
        self.ring.take().into_iter().for_each(|ring| self.channel.release(ring));
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.close();
    }
}
