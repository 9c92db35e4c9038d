//! The HUD's picture. The layers only copy it onto each frame.

use std::convert::Infallible;
use std::time::Duration;

use embedded_graphics::mono_font::MonoTextStyle;
use embedded_graphics::mono_font::iso_8859_1::FONT_6X12;
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::Rectangle;
use embedded_graphics::text::{Alignment, Text};
use stallscope_analyze::gpu::live::{GRAPH_POINTS, Graph, Measure};
use stallscope_gpu_channel::Picture;

use crate::printable;
use crate::text::{brief, percent, quantity};

const PADDING: i32 = 6;
const WIDTH: i32 = GRAPH_POINTS as i32 + 2 * PADDING;
const TITLE_HEIGHT: i32 = 13;
const PLOT_HEIGHT: i32 = 24;
const ROW_HEIGHT: i32 = TITLE_HEIGHT + PLOT_HEIGHT + 3;
const COLUMNS: usize = GRAPH_POINTS / 6;

const PANEL: Rgb888 = Rgb888::new(0x14, 0x17, 0x1c);
const PLOT: Rgb888 = Rgb888::new(0x22, 0x27, 0x2f);
const BRIGHT: Rgb888 = Rgb888::new(0xf0, 0xf2, 0xf5);
const FAINT: Rgb888 = Rgb888::new(0xb4, 0xbc, 0xc8);

struct Canvas(Picture);

impl OriginDimensions for Canvas {
    fn size(&self) -> Size {
        Size::new(WIDTH as u32, (self.0.pixels.len() / self.0.width) as u32)
    }
}

impl DrawTarget for Canvas {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(&mut self, pixels: I) -> Result<(), Infallible> {
        let area = self.bounding_box();
        for Pixel(at, color) in pixels.into_iter().filter(|pixel| area.contains(pixel.0)) {
            self.0.pixels[(at.y * WIDTH + at.x) as usize] = [color.r(), color.g(), color.b(), 255];
        }
        Ok(())
    }
}

impl Canvas {
    fn fill(&mut self, (x, y): (i32, i32), (width, height): (i32, i32), color: Rgb888) {
        let Ok(()) =
            self.fill_solid(&Rectangle::new(Point::new(x, y), Size::new(width as u32, height as u32)), color);
    }

    fn write(&mut self, text: &str, (x, baseline): (i32, i32), alignment: Alignment, color: Rgb888) {
        let Ok(_) = Text::with_alignment(
            text,
            Point::new(x, baseline),
            MonoTextStyle::new(&FONT_6X12, color),
            alignment,
        )
        .draw(self);
    }

    fn graph(&mut self, graph: &Graph, top: i32) {
        let color = match graph.measure {
            Measure::Frame => Rgb888::new(0xe6, 0x9f, 0x00),
            Measure::Time => Rgb888::new(0x56, 0xb4, 0xe9),
            Measure::Share => Rgb888::new(0xcc, 0x79, 0xa7),
            Measure::Count => Rgb888::new(0x20, 0xbe, 0x93),
        };
        let shown = |value: f64| match graph.measure {
            Measure::Frame | Measure::Time => brief(Duration::from_nanos(value as u64)),
            Measure::Share => percent(value),
            Measure::Count => quantity(value),
        };
        let value = match graph.value {
            Some(time) if graph.measure == Measure::Frame => {
                format!("{:.0} fps  {}", 1e9 / time.max(1.0), shown(time))
            }
            value => value.map_or("unavailable".to_owned(), shown),
        };
        let title: String =
            printable(&graph.title).chars().take(COLUMNS.saturating_sub(value.chars().count() + 1)).collect();
        self.write(&title, (PADDING, top + 9), Alignment::Left, color);
        self.write(&value, (WIDTH - PADDING, top + 9), Alignment::Right, BRIGHT);

        let (bottom, scale) = (
            top + TITLE_HEIGHT + PLOT_HEIGHT,
            if graph.measure == Measure::Share { 1.0 } else { graph.max * 1.1 },
        );
        let shade = Rgb888::new(color.r() / 3 + 16, color.g() / 3 + 16, color.b() / 3 + 16);
        self.fill((PADDING, bottom - PLOT_HEIGHT), (WIDTH - 2 * PADDING, PLOT_HEIGHT), PLOT);
        for (x, value) in (PADDING..WIDTH - PADDING)
            .rev()
            .zip(graph.points.iter().rev())
            .filter_map(|(x, value)| Some((x, (*value)?)))
        {
            let height = ((value / scale * f64::from(PLOT_HEIGHT)) as i32).clamp(1, PLOT_HEIGHT);
            self.fill((x, bottom - height), (1, height), shade);
            self.fill((x, bottom - height), (1, 1), color);
        }
        if graph.value.is_some() {
            let label = format!("max {}", shown(graph.max));
            self.fill((PADDING, bottom - 11), (6 * label.chars().count() as i32 + 3, 11), PLOT);
            self.write(&label, (PADDING + 2, bottom - 3), Alignment::Left, FAINT);
        }
    }
}

/// The graphs, one below the other, with the newest values at the right.
pub fn picture(graphs: &[Graph]) -> Picture {
    let height = graphs.len() as i32 * ROW_HEIGHT + PADDING + 2;
    let mut canvas =
        Canvas(Picture { width: WIDTH as usize, pixels: vec![[0; 4]; (WIDTH * height) as usize] });
    canvas.fill((0, 0), (WIDTH, height), PANEL);
    graphs.iter().zip(0..).for_each(|(graph, row)| canvas.graph(graph, PADDING - 1 + row * ROW_HEIGHT));
    canvas.0
}
