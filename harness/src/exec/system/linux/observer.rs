//! Captures the stack at each occurrence of what a request has in focus.

use super::descendants::Task;
use super::inspector::Inspector;
use super::ptrace::SignalInfo;
use super::stopped::Trapped;
use super::{capture, proc};
use crate::control::MAX_SHOWN;
use crate::exec::{Observation, Probe, Request, Thread, Topic};
use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::FileTypeExt;

pub struct Observer {
    topic: Topic,
    observations: Vec<Observation>,
    /// The threads that are being stepped into the handler of a signal, each with that signal.
    entering: HashMap<i32, i32>,
    /// The stack that started each child, and the children that are held.
    creators: HashMap<i32, Thread>,
    held: Vec<(i32, Vec<Observation>)>,
}

fn stack(tid: i32, inspector: &mut Inspector) -> Thread {
    let process = proc::Status::of(tid).map_or(tid, |status| status.process);
    capture::stopped_thread(Task { process, tid }, inspector).unwrap_or_default()
}

fn path_of(tid: i32, fd: u64) -> String {
    fs::read_link(format!("/proc/{tid}/fd/{fd}"))
        .map(|it| it.to_string_lossy().into_owned())
        .unwrap_or_default()
}

impl Observer {
    pub fn new(request: &Request) -> Option<Self> {
        let Probe::Focus(focus) = request.probe else { return None };
        let (observations, entering, creators, held) = Default::default();
        focus.observes.then_some(Self { topic: focus.topic, observations, entering, creators, held })
    }

    /// Handles a `SIGTRAP`, unless it is the program's own.
    pub fn on_trap(&mut self, tid: i32, trap: &SignalInfo, inspector: &mut Inspector) -> bool {
        let (name, amounts) = if let Some(signal) = self.entering.remove(&tid) {
            (String::new(), [signal as u64, proc::threads(tid).len() as u64])
        } else if let Some([first, second, fd]) =
            Trapped::read(tid, trap).and_then(|it| it.take_intervention())
        {
            (path_of(tid, fd), [first, second])
        } else {
            return false;
        };
        self.observations.push(Observation {
            name,
            amounts,
            thread: stack(tid, inspector),
            ..Observation::default()
        });
        true
    }

    /// Whether the thread is to be stepped into the signal's handler, where its stack shows both that and what it
    /// has interrupted.
    pub fn wants_handler(&mut self, tid: i32, signal: i32) -> bool {
        let is_wanted = self.topic == Topic::Handler && self.observations.len() < MAX_SHOWN as usize;
        self.entering.extend(is_wanted.then_some((tid, signal)));
        is_wanted
    }

    pub fn on_child_created(&mut self, creator: i32, child: i32, inspector: &mut Inspector) {
        if self.topic == Topic::Inheritance && self.creators.len() < MAX_SHOWN as usize {
            self.creators.insert(child, stack(creator, inspector));
        }
    }

    /// Lists the descriptors by which a child can get in its parent's way.
    pub fn on_child_held(&mut self, child: i32) {
        let inherited = |fd: i32| {
            let (info, file) = (
                proc::read(child, &format!("fdinfo/{fd}"))?,
                fs::metadata(format!("/proc/{child}/fd/{fd}")).ok()?,
            );
            let flags =
                i32::from_str_radix(info.lines().find_map(|it| it.strip_prefix("flags:\t"))?, 8).ok()?;
            let sorts = [
                ("written", file.is_file() && flags & libc::O_ACCMODE != libc::O_RDONLY),
                ("locked", info.contains("\nlock:")),
                ("socket", file.file_type().is_socket()),
            ];
            let sorts = sorts.into_iter().filter(|(_, holds)| *holds);
            let name = path_of(child, fd as u64);
            Some(sorts.map(move |(sort, _)| Observation {
                sort: sort.into(),
                name: name.clone(),
                ..Observation::default()
            }))
        };
        if self.topic == Topic::Inheritance {
            let descriptors = proc::numbers_in(&format!("/proc/{child}/fd")).into_iter().filter(|&fd| fd > 2);
            self.held.push((child, descriptors.filter_map(inherited).flatten().collect()));
        }
    }

    pub fn finish(mut self) -> Vec<Observation> {
        for (child, descriptors) in self.held {
            let thread = self.creators.remove(&child).unwrap_or_default();
            self.observations
                .extend(descriptors.into_iter().map(|it| Observation { thread: thread.clone(), ..it }));
        }
        self.observations
    }
}
