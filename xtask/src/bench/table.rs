//! The benchmark's results as Markdown.

use std::{fs, thread};

use anyhow::Result;

use super::Measurement;

const COLUMNS: [&str; 9] = [
    "job",
    "profiler",
    "job's time, s",
    "slowdown, %",
    "CPU, % of a core",
    "once warm",
    "per busy thread",
    "eBPF per busy thread",
    "peak memory, MB",
];

pub fn whole(rows: &[String], repeats: u16, rate: u32) -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = (cpuinfo.lines()).find_map(|l| l.strip_prefix("model name")?.split(": ").nth(1));
    Ok(format!(
        "{}, {} cores, Linux {}. {rate} Hz; median (least to most) of {repeats} runs.\n\n\
         | {} |\n|{}\n{}",
        model.unwrap_or("An unknown CPU"),
        thread::available_parallelism()?,
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        COLUMNS.join(" | "),
        "---|".repeat(COLUMNS.len()),
        rows.join("\n"),
    ))
}

/// A tool's runs, each compared with the `baseline` of its round. The baseline itself has none.
pub fn row(
    job: &str,
    tool: &str,
    runs: &[Measurement],
    baseline: Option<&[Measurement]>,
) -> String {
    let mut cells = vec![job.to_owned(), tool.to_owned()];
    cells.push(spread(runs.iter().map(|run| run.seconds), 2));
    if let Some(baseline) = baseline {
        let percent = |share: fn(&Measurement) -> Option<f64>| {
            spread(runs.iter().filter_map(share).map(|share| 100.0 * share), 1)
        };
        let slowdowns = runs.iter().zip(baseline);
        cells.extend([
            spread(
                slowdowns.map(|(run, base)| 100.0 * (run.seconds / base.seconds - 1.0)),
                1,
            ),
            percent(|run| Some(run.cpu_share)),
            percent(|run| Some(run.warm_cpu_share)),
            percent(|run| Some(run.per_busy_thread)),
            percent(|run| run.ebpf_per_busy_thread),
            spread(runs.iter().map(|run| run.peak_megabytes), 0),
        ]);
    }
    cells.resize(COLUMNS.len(), String::new());
    format!("| {} |", cells.join(" | "))
}

fn spread(values: impl Iterator<Item = f64>, decimals: usize) -> String {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    match values[..] {
        [] => String::new(),
        [only] => format!("{only:.decimals$}"),
        [least, .., most] => {
            let median = values[values.len() / 2].midpoint(values[(values.len() - 1) / 2]);
            format!("{median:.decimals$} ({least:.decimals$} to {most:.decimals$})")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::spread;

    #[test]
    fn a_spread_is_the_median_and_the_extremes() {
        assert_eq!(spread([9.0, 1.0, 2.0].into_iter(), 0), "2 (1 to 9)");
        assert_eq!(
            spread([9.0, 1.0, 2.0, 3.0].into_iter(), 1),
            "2.5 (1.0 to 9.0)"
        );
    }
}
