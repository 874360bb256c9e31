//! The part of the text report that is about probed calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::text::Report;
use super::words::{base_name, clip, count, counted, listed, short_line};
use crate::analysis::{CallTotal, Doubt, call_totals};
use crate::model::{Api, Gap};

/// How many calling lines are shown for each function.
const CALLERS: usize = 3;

impl Report<'_> {
    pub(super) fn calls(&mut self) {
        let totals = call_totals(self.profile);
        if totals.is_empty() {
            self.page.heading("Probed calls");
        } else {
            self.call_table(&totals);
        }
        self.doubts(&totals);
        self.absent(&totals);
    }

    fn call_table(&mut self, totals: &[CallTotal]) {
        let mut by_function = BTreeMap::<_, Vec<&CallTotal>>::new();
        for total in totals {
            by_function
                .entry((total.api, total.function))
                .or_default()
                .push(total);
        }
        let mut functions: Vec<Vec<&CallTotal>> = by_function.into_values().collect();
        functions.sort_by_cached_key(|totals| Reverse(time(totals)));

        let mut rows = Vec::new();
        for totals in functions.iter().take(self.top) {
            let at_least = if totals.iter().all(|t| t.count_exact()) {
                ""
            } else {
                ">="
            };
            let about = if totals.iter().all(|t| t.time_exact()) {
                ""
            } else {
                "~"
            };
            let calls = totals.iter().map(|t| t.count).fold(0, u64::saturating_add);
            let function = clip(totals[0].function, 64);
            rows.push([
                format!("{at_least}{}", count(calls)),
                time(totals).map_or("?".to_owned(), |time| format!("{about}{}", duration(time))),
                match totals[..] {
                    [only] => format!("{function} in process {}", self.name(only.process)),
                    _ => format!("{function} in {}", counted(totals.len(), "process")),
                },
            ]);
            let about = if totals.iter().all(|t| t.callers_exact) {
                ""
            } else {
                "~"
            };
            let callers = callers(totals);
            let indented = |text: String| [String::new(), String::new(), format!("  {text}")];
            for (place, calls) in callers.iter().take(CALLERS) {
                rows.push(indented(format!("{about}{} from {place}", count(*calls))));
            }
            if callers.len() > CALLERS {
                let more = counted(callers.len() - CALLERS, "more place");
                rows.push(indented(format!("and from {more}")));
            }
        }
        self.page
            .heading("Probed calls (time on the host; exact unless marked >= or ~)");
        self.page.table(2, ["calls", "time", "function"], rows);
        self.more(functions.len(), "function");
        self.page
            .item("Times include about 1 µs a call that the probes add");
    }

    /// Says for which processes, with or without counted calls, some may have been missed.
    fn doubts(&mut self, totals: &[CallTotal]) {
        // Gaps that differ only in their length are told once, with the longest.
        let mut groups = BTreeMap::<_, (Doubt, BTreeSet<String>)>::new();
        let mut note = |api: Api, doubt, name: String| {
            let (key, length) = kind(&doubt);
            let group = groups.entry((api, key)).or_insert((doubt, BTreeSet::new()));
            if length > kind(&group.0).1 {
                group.0 = doubt;
            }
            group.1.insert(name);
        };
        for process in &self.profile.processes {
            for ((api, library), gap) in &process.coverage {
                let gap = gap.as_ref().map(|gap| Doubt::Gap { library, gap });
                if let Some(doubt) = gap.or(self.profile.doubt(process, *api)) {
                    note(*api, doubt, self.name(process));
                }
            }
        }
        for total in totals {
            if let Some(doubt) = total.doubt {
                note(total.api, doubt, self.name(total.process));
            }
        }
        for ((api, _), (doubt, names)) in groups.iter().take(self.top) {
            let several = names.len() > 1;
            self.page.item(format!(
                "{} calls of process{} {} may be missing: {doubt}{}",
                api.name(),
                if several { "es" } else { "" },
                listed(names, 3),
                if several && kind(doubt).1 > Duration::ZERO {
                    " (at worst)"
                } else {
                    ""
                },
            ));
        }
        self.more(groups.len(), "gap");
    }

    /// Says why an API has no row, so that none is taken for unused when it was not watched.
    fn absent(&mut self, totals: &[CallTotal]) {
        let left_out = self.profile.apis_left_out();
        let (mut uncalled, mut unseen) = (Vec::new(), Vec::new());
        for api in Api::ALL {
            if totals.iter().any(|total| total.api == api) {
                continue;
            }
            let libraries = self.profile.processes.iter().flat_map(|p| &p.coverage);
            let gaps: Vec<_> = libraries
                .filter(|(key, _)| key.0 == api)
                .map(|(_, gap)| gap)
                .collect();
            if gaps
                .iter()
                .any(|gap| !matches!(gap, Some(Gap::NotProbed(_))))
            {
                uncalled.push(api);
            } else if gaps.is_empty() && !left_out.contains(&api) {
                unseen.push(api);
            }
        }
        for (apis, words) in [
            (uncalled, "Probed, but no call was counted"),
            (
                unseen,
                "Not probed, as no library with functions to probe was seen",
            ),
            (
                left_out,
                "Not probed, as --probes left them out or xprof cannot yet",
            ),
        ] {
            if !apis.is_empty() {
                let names = listed(apis.iter().map(|api| api.name()), Api::ALL.len());
                self.page.item(format!("{words}: {names}"));
            }
        }
    }
}

/// What a doubt is apart from the length of its gap, and that length.
fn kind(doubt: &Doubt) -> (String, Duration) {
    match doubt {
        Doubt::Gap {
            library,
            gap: Gap::Fork(length),
        } => (format!("{} fork", base_name(library)), *length),
        Doubt::Gap {
            library,
            gap: Gap::Load(length),
        } => (format!("{} load", base_name(library)), *length),
        _ => (doubt.to_string(), Duration::ZERO),
    }
}

fn time(totals: &[&CallTotal]) -> Option<Duration> {
    totals
        .iter()
        .filter_map(|total| total.time)
        .reduce(Duration::saturating_add)
}

fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds @ 0.001.. => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{:.1} µs", seconds * 1e6),
    }
}

/// The calling places of all processes together, the most frequent first.
fn callers(totals: &[&CallTotal]) -> Vec<(String, u64)> {
    let mut sums = BTreeMap::<String, u64>::new();
    for caller in totals.iter().flat_map(|total| &total.callers) {
        let place = caller
            .frame
            .map_or("an unknown place".to_owned(), short_line);
        let sum = sums.entry(place).or_default();
        *sum = sum.saturating_add(caller.count);
    }
    let mut callers: Vec<(String, u64)> = sums.into_iter().collect();
    callers.sort_by_key(|(_, count)| Reverse(*count));
    callers
}
