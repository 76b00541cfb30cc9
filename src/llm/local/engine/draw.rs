//! Draws one token from a model's logits, in time linear in the vocabulary: nothing is sorted.

/// A token whose logit lies this far under the best has a chance of two in a billion.
const NEGLIGIBLE: f32 = 20.0;

/// The limits apply in this order, and the temperature last.
#[derive(Clone, Copy)]
pub struct Limits {
    /// 0 is all.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub temperature: f32,
}

struct Candidate {
    id: usize,
    /// Relative to the likeliest token's.
    chance: f32,
    weight: f32,
}

/// `None` if no logit is a finite number.
pub fn draw(logits: &[f32], limits: Limits, random: &mut fastrand::Rng) -> Option<usize> {
    let Limits { top_k, top_p, min_p, temperature } = limits;
    let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    if !best.is_finite() {
        return None;
    } else if temperature < 1e-3 {
        return logits.iter().position(|&logit| logit == best);
    }
    let (mut pool, mut total) = (Vec::new(), 0.0);
    for (logit, id) in likeliest(logits, best - NEGLIGIBLE * temperature.max(1.0), top_k) {
        let chance = (logit - best).exp();
        total += f64::from(chance);
        if chance >= min_p {
            pool.push(Candidate { id, chance, weight: ((logit - best) / temperature).exp() });
        }
    }
    // A draw outside the top `top_p` rules out all that is no likelier, and is made again.
    loop {
        let mut rest = random.f64() * pool.iter().map(|it| f64::from(it.weight)).sum::<f64>();
        let drawn = pool.iter().find(|candidate| {
            rest -= f64::from(candidate.weight);
            rest < 0.0
        });
        let &Candidate { id, chance, .. } = drawn.or(pool.last())?;
        pool.retain(|other| other.chance > chance);
        let likelier: f64 = pool.iter().map(|other| f64::from(other.chance)).sum();
        if pool.is_empty() || likelier < f64::from(top_p) * total {
            return Some(id);
        }
    }
}

fn likeliest(logits: &[f32], mut threshold: f32, top_k: usize) -> Vec<(f32, usize)> {
    let cut = |best: &mut Vec<(f32, usize)>| {
        let next = best.select_nth_unstable_by(top_k, |a, b| b.0.total_cmp(&a.0)).1.0;
        best.truncate(top_k);
        next
    };
    let mut best = Vec::new();
    for (id, &logit) in logits.iter().enumerate() {
        if logit > threshold {
            best.push((logit, id));
            if top_k > 0 && best.len() / 2 == top_k {
                threshold = cut(&mut best);
            }
        }
    }
    if top_k > 0 && best.len() > top_k {
        cut(&mut best);
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Limits = Limits { top_k: 0, top_p: 1.0, min_p: 0.0, temperature: 1.0 };

    /// `expected` is in proportion to how often each of four tokens is drawn.
    #[track_caller]
    fn check(limits: Limits, expected: [f32; 4]) {
        let logits = [0.1, 0.4, 0.2, 0.3_f32].map(f32::ln);
        let (mut random, mut shares) = (fastrand::Rng::with_seed(1), [0.0; 4]);
        (0..10_000).for_each(|_| shares[draw(&logits, limits, &mut random).unwrap()] += 1e-4);
        let total: f32 = expected.iter().sum();
        for (share, expected) in shares.into_iter().zip(expected) {
            let is_close = (share - expected / total).abs() < 0.02;
            assert!(is_close && (share == 0.0) == (expected == 0.0), "{shares:?}");
        }
    }

    #[test]
    fn each_limit_leaves_its_tokens_in_proportion() {
        check(ALL, [1.0, 4.0, 2.0, 3.0]);
        check(Limits { top_k: 1, ..ALL }, [0.0, 1.0, 0.0, 0.0]);
        check(Limits { top_k: 3, ..ALL }, [0.0, 4.0, 2.0, 3.0]);
        check(Limits { top_p: 0.6, ..ALL }, [0.0, 4.0, 0.0, 3.0]);
        check(Limits { top_p: 0.0, ..ALL }, [0.0, 1.0, 0.0, 0.0]);
        check(Limits { min_p: 0.3, ..ALL }, [0.0, 4.0, 2.0, 3.0]);
        check(Limits { temperature: 0.5, top_p: 0.8, ..ALL }, [0.0, 16.0, 4.0, 9.0]);
        check(Limits { temperature: 0.0, ..ALL }, [0.0, 1.0, 0.0, 0.0]);
    }

    #[test]
    fn what_is_no_number_is_never_drawn() {
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!(draw(&[f32::NAN, 0.0, f32::NEG_INFINITY], ALL, &mut random), Some(1));
        assert_eq!(draw(&[f32::NAN, f32::NEG_INFINITY], ALL, &mut random), None);
    }
}
