package prediction

// NoteTries records so many misses of an act that is only expected to work once in a round of
// tries. davit holds off after each whole round, except for the first so many.
func (r *Record) NoteTries(m Miss, tries, round, freeRounds int) {
	last := r.misses[m.Key]
	if last.Until.After(r.now) {
		return
	}
	rounds := max(last.Count/round, freeRounds) + 1
	m.At, m.Until, m.Count = r.now, r.now, min(last.Count+tries, rounds*round)
	if m.Count == rounds*round {
		m.Until = r.now.Add(HoldOff(rounds - freeRounds))
	}
	r.misses[m.Key], r.Fresh = m, append(r.Fresh, m)
}
