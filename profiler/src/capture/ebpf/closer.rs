//! Closes links off the capture's thread, side by side.
//!
//! Each close waits tens of milliseconds for a grace period of the kernel, and those that wait
//! at the same time share one.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

#[derive(Default)]
pub struct Closer {
    queue: Arc<Mutex<Queue>>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Queue {
    links: Vec<OwnedFd>,
    closers: usize,
}

impl Closer {
    const MOST_THREADS: usize = 32;

    pub fn close(&mut self, links: impl IntoIterator<Item = OwnedFd>) {
        self.threads.retain(|it| !it.is_finished());
        for link in links {
            let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
            queue.links.push(link);
            if queue.closers < Self::MOST_THREADS {
                let shared = self.queue.clone();
                let builder = thread::Builder::new().name("closer".to_owned());
                if let Ok(thread) = builder.stack_size(64 << 10).spawn(move || work(&shared)) {
                    queue.closers += 1;
                    self.threads.push(thread);
                }
            }
        }
    }
}

fn work(queue: &Mutex<Queue>) {
    loop {
        let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(link) = queue.links.pop() else {
            queue.closers -= 1;
            return;
        };
        drop(queue);
        drop(link);
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
