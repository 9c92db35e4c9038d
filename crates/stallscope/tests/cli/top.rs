//! The live view, driven through tmux.

use crate::support::{FOREVER, Lab, wait_until};

/// A shell on a terminal of 80 by 24, in a tmux of the test's own.
struct Terminal<'a>(&'a Lab);

impl<'a> Terminal<'a> {
    fn new(lab: &'a Lab) -> Self {
        let terminal = Self(lab);
        terminal.tmux("-f /dev/null new-session -d -x 80 -y 24 'env PS1=ready: bash --norc'");
        terminal.await_text("ready:");
        terminal
    }

    fn tmux(&self, command: &str) -> String {
        self.0.sh(&format!("tmux -u -S tmux.socket {command}"))
    }

    fn keys(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    fn await_screen(&self, what: &str, is_it: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wait_until(what, || {
                screen = self.tmux("capture-pane -p");
                is_it(&screen)
            })
        }));
        assert!(waited.is_ok(), "{screen}");
        screen
    }

    fn await_text(&self, text: &str) -> String {
        self.await_screen(text, |screen| screen.contains(text))
    }

    /// Waits until the shell has the terminal back as it was: its own screen, a cursor, and lines that are edited and echoed.
    fn assert_restored(&self) {
        wait_until("the terminal is restored", || {
            self.tmux("display -p '#{alternate_on}#{cursor_flag}'") == "01\n"
        });
        self.keys("' clear; stty -a | grep -c -e -icanon -e -opost | sed s/^/raw=/' Enter");
        self.await_text("raw=0");
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.output("tmux -S tmux.socket kill-server");
    }
}

fn order(screen: &str) -> Vec<&str> {
    screen
        .split_whitespace()
        .filter(|word| ["half", "third", "fifth", "round_of", "main"].contains(word))
        .collect()
}

#[test]
fn keys_sort_filter_open_callers_pause_and_save() {
    needs!("sampling", "tmux");
    let lab = Lab::new();
    lab.build("shares.c", "shares", "");
    let (target, terminal) = (lab.start(&format!("./shares {FOREVER}")), Terminal::new(&lab));
    terminal.keys(&format!("'stallscope top -I 300 -p {}' Enter", target.pid()));
    let screen = terminal.await_screen("the hot functions", |screen| {
        order(screen).starts_with(&["half", "third", "fifth"]) && screen.contains("Run queue")
    });
    assert!(
        ["CPU", "Faults/s", "RSS anon", "RSS file", "q quit"].iter().all(|part| screen.contains(part)),
        "{screen}"
    );

    terminal.keys("Enter");
    terminal.await_screen("the callers", |screen| order(screen) == ["half", "round_of", "main"]);
    terminal.keys("Left s");
    terminal.await_screen("the totals", |screen| {
        screen.contains("Total▼") && order(screen).ends_with(&["half", "third", "fifth"])
    });
    terminal.keys("/ T H I R Enter");
    terminal.await_screen("the filter", |screen| order(screen) == ["third"]);

    terminal.keys("p");
    let paused = terminal.await_text("Paused");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(terminal.await_text("Paused"), paused);
    for (size, is_whole) in [("-x 9 -y 3", false), ("-x 200 -y 50", true)] {
        terminal.tmux(&format!("resize-window {size}"));
        terminal.await_screen(size, |screen| {
            screen.contains("Paused")
                && screen.lines().nth(49).is_some_and(|line| line.contains("quit")) == is_whole
        });
    }
    terminal.keys("p w");
    terminal.await_text("Saved the record data to");
    terminal.keys("q");
    terminal.assert_restored();
    let saved = lab.report("");
    assert!(
        saved.samples() > 300
            && saved.share("half") > saved.share("fifth")
            && saved.hot["truncated_file"] == false
    );
}

#[test]
fn threads_that_are_held_up_count_as_blocked_and_idle_ones_do_not() {
    needs!("bpf", "tmux");
    let lab = Lab::new().mostly_asleep();
    lab.build("waits.c", "waits", "");
    let blocked = |screen: &str| {
        screen.split_once("Blocked").and_then(|(_, rest)| rest.split('%').next()?.trim().parse::<f64>().ok())
    };
    // Three of the four workers wait for the slot, and the fourth sleeps in it. Four clients never get an answer.
    for (mode, expected) in [("semaphore", 300.0..=400.0), ("unanswered", 390.0..=401.0)] {
        let (target, terminal) = (lab.start(&format!("./waits {mode}")), Terminal::new(&lab));
        terminal.keys(&format!("'stallscope top -I 300 -p {}' Enter", target.pid()));
        terminal.await_screen(mode, |screen| blocked(screen).is_some_and(|it| expected.contains(&it)));
        for _ in (0..5).filter(|_| mode == "unanswered") {
            std::thread::sleep(std::time::Duration::from_millis(300));
            let screen = terminal.await_text("Blocked");
            assert!(blocked(&screen).is_some_and(|it| expected.contains(&it)), "{screen}");
        }
    }
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    needs!("sampling", "tmux");
    let lab = Lab::new();
    lab.build("lifecycle.c", "lifecycle", "");
    let terminal = Terminal::new(&lab);
    let start = |milliseconds: u32| {
        terminal.keys(&format!("\"sh -c 'echo \\$\\$ > pid; exec stallscope top -I 200 -- ./lifecycle {milliseconds} rename x'\" Enter"));
        terminal.await_text(" hot ");
    };
    start(FOREVER);
    terminal.keys("C-z");
    terminal.assert_restored();
    terminal.keys("fg Enter");
    terminal.await_text(" hot ");
    terminal.keys("C-c");
    terminal.assert_restored();

    start(FOREVER);
    lab.sh("kill $(cat pid)");
    terminal.assert_restored();

    start(500);
    assert!(terminal.await_text("Ended").contains(" hot "));
    terminal.keys("q");
    terminal.assert_restored();
    assert!(lab.expect(2, "stallscope top -- true").1.contains("needs a terminal"));
}

#[test]
fn it_ends_when_its_terminal_is_closed() {
    needs!("sampling", "tmux");
    let lab = Lab::new();
    let terminal = Terminal::new(&lab);
    terminal.keys(r#""sh -c 'echo \$\$ > pid; exec stallscope top -- sleep 100'" Enter"#);
    terminal.await_text("q quit");
    drop(terminal);
    wait_until("it has ended", || {
        !lab.output("grep -q 'State:.[RS]' /proc/$(cat pid)/status").status.success()
    });
}
