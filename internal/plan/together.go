package plan

import "slices"

// entangled picks the demands that must share a node with one another: those that follow, then
// those that they follow. The optimiser cannot express that.
func entangled(demands []*demand) (tied []*demand) {
	classes := byClass(demands)
	followers := filter(classes, func(like []*demand) bool { return like[0].need.Follows() })
	if len(followers) == 0 {
		return nil
	}
	for _, like := range followers {
		tied = append(tied, like...)
	}
	for _, like := range classes {
		if !like[0].need.Follows() && slices.ContainsFunc(followers, func(f []*demand) bool { return like[0].need.Leads(&f[0].need) }) {
			tied = append(tied, like...)
		}
	}
	return tied
}

// buyTogether buys one node at a time, trying each group through fit. It is slow and short-sighted,
// but it honours every rule, so it serves the pods that the optimiser cannot.
func (p *planner) buyTogether(demands []*demand, groups []*Group, e errand) {
	classes := byClass(demands)
	for len(classes) > 0 {
		var best *Group
		bestFollowers, bestWorth := 0.0, 0.0
		for _, g := range groups {
			before := p.checkpoint()
			followers, worth := p.fillNew(classes, g, e)
			p.restore(before)
			// A follower left out may have no other chance, so that comes before price.
			if worth > 0 && (best == nil || followers > bestFollowers || followers == bestFollowers && worth > bestWorth) {
				best, bestFollowers, bestWorth = g, followers, worth
			}
		}
		if best == nil {
			return
		}
		// The same group will do for as long as it does as well.
		for {
			before := p.checkpoint()
			if followers, worth := p.fillNew(classes, best, e); followers < bestFollowers || worth < bestWorth {
				p.restore(before)
				break
			}
			for i, like := range classes {
				for len(like) > 0 && like[0].slot != nil {
					like = like[1:]
				}
				classes[i] = like
			}
			classes = slices.DeleteFunc(classes, func(like []*demand) bool { return len(like) == 0 })
		}
	}
}

// fillNew orders one node and fills it. It returns how near it came to seating as many followers
// as leaders need, and the worth of the load for its price.
func (p *planner) fillNew(classes [][]*demand, g *Group, e errand) (served, worth float64) {
	if p.limitOn(g, 1).Code != "" {
		return 0, 0
	}
	s := p.addNew(g, ordered)
	s.why = e.why
	next := make([]int, len(classes))
	for i, like := range classes {
		if !like[0].accepts(s) || e.allowed != nil && !e.allowed(like, g) {
			next[i] = len(like)
		}
	}
	// Each turn goes to the class that is furthest behind, so that all run out together.
	behind := func(i int) float64 { return float64(next[i]) / float64(len(classes[i])) }
	for {
		turn := -1
		for i, like := range classes {
			if next[i] < len(like) && (turn < 0 || behind(i) < behind(turn)) && like[next[i]].need.Fits(s.host) {
				turn = i
			}
		}
		if turn < 0 {
			break
		}
		d := classes[turn][next[turn]]
		p.seat(d, s)
		next[turn]++
		worth += estimate(&d.pod.Requests) + 1e-6
	}
	return followersServed(classes, next), worth / (g.Hourly + 1e-9)
}

// followersServed is 1 if no class of followers fell behind the pods that it follows, and less by how far.
func followersServed(classes [][]*demand, seated []int) float64 {
	served := 1.0
	for i, like := range classes {
		if !like[0].need.Follows() {
			continue
		}
		for j, leaders := range classes {
			if seated[j] > 0 && leaders[0].need.Leads(&like[0].need) {
				due := max(1, seated[j]*len(like)/len(leaders))
				if i == j {
					due = len(like) // the first to be placed decides the node for all
				}
				served = min(served, float64(seated[i])/float64(due))
			}
		}
	}
	return served
}
