package disrupt

import (
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // the image has no zone files
)

// Window is a weekly stretch of time, such as "Mon-Fri 22:00-06:00 Europe/Berlin".
type Window struct {
	text       string
	days       [7]bool // on which it opens
	open, shut int     // minutes after midnight
	zone       *time.Location
}

var weekdays = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}

// ParseWindow reads "[DAYS] HH:MM-HH:MM [ZONE]". The defaults are every day and UTC.
func ParseWindow(text string) (Window, error) {
	w := Window{text: text, zone: time.UTC}
	fields := strings.Fields(text)
	at := slices.IndexFunc(fields, func(f string) bool { return strings.Contains(f, ":") })
	if at < 0 || at > 1 || len(fields) > at+2 {
		return w, fmt.Errorf(`window %q is not like "Mon-Fri 22:00-06:00 Europe/Berlin"`, text)
	}
	days := "sun-sat"
	if at == 1 {
		days = strings.ToLower(fields[0])
	}
	for span := range strings.SplitSeq(days, ",") {
		ends := strings.SplitN(span, "-", 2)
		first, last := slices.Index(weekdays, ends[0]), slices.Index(weekdays, ends[len(ends)-1])
		if first < 0 || last < 0 {
			return w, fmt.Errorf("window %q: %q is not a day such as Mon or a range such as Mon-Fri", text, span)
		}
		for i := range (last-first+7)%7 + 1 {
			w.days[(first+i)%7] = true
		}
	}
	from, to, _ := strings.Cut(fields[at], "-")
	w.open, w.shut = minuteOf(from), minuteOf(to)
	if w.open < 0 || w.shut < 0 || w.open == w.shut {
		return w, fmt.Errorf("window %q: %q is not two different times such as 22:00-06:00", text, fields[at])
	}
	if len(fields) > at+1 {
		zone, err := time.LoadLocation(fields[at+1])
		if err != nil {
			return w, fmt.Errorf("window %q: %w", text, err)
		}
		w.zone = zone
	}
	return w, nil
}

func minuteOf(clock string) int {
	if clock == "24:00" {
		return 24 * 60
	}
	t, err := time.Parse("15:04", clock)
	if err != nil {
		return -1
	}
	return t.Hour()*60 + t.Minute()
}

func (w Window) String() string { return w.text }

// Contains reports whether the window is open at t. One that passes midnight belongs to the day it opens.
func (w Window) Contains(t time.Time) bool {
	t = t.In(w.zone)
	day, minute := int(t.Weekday()), t.Hour()*60+t.Minute()
	if w.open < w.shut {
		return w.days[day] && w.open <= minute && minute < w.shut
	}
	return w.days[day] && minute >= w.open || w.days[(day+6)%7] && minute < w.shut
}

// nextOpen is now if any of the windows is open or there are none, and else the first time that one might be.
func nextOpen(windows []Window, now time.Time) time.Time {
	var times []time.Time
	for _, w := range windows {
		if w.Contains(now) {
			return now
		}
		local := now.In(w.zone)
		for days := range 8 {
			if t := time.Date(local.Year(), local.Month(), local.Day()+days, 0, w.open, 0, 0, w.zone); t.After(now) && w.days[t.Weekday()] {
				times = append(times, t)
			}
		}
		// A change of the clocks may land inside it.
		if _, change := local.ZoneBounds(); change.After(now) {
			times = append(times, change)
		}
	}
	if len(times) == 0 {
		return now
	}
	return slices.MinFunc(times, time.Time.Compare)
}
