package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	// No zone changed its offset before firstYear. The database foretells single changes up to 2087, and so from
	// regularYear on a zone either has a yearly rule or does not change.
	firstYear, regularYear = 1800, 2100
	// After calendarCycle years each date has fallen on each day of the week.
	calendarCycle = 28
	lastYear      = regularYear + calendarCycle
)

// A period is a time in which a zone's clocks keep one offset from UTC.
type period struct {
	start time.Time
	// offset is in seconds, and saving is the part of it that is summer time.
	offset, saving int
}

// periodsOf returns a zone's periods, up to the end of lastYear.
func periodsOf(location *time.Location) (all []period) {
	var flagged []bool
	at := time.Date(firstYear, 1, 1, 0, 0, 0, 0, time.UTC).In(location)
	for at.UTC().Year() <= lastYear {
		_, offset := at.Zone()
		if last := len(all) - 1; last < 0 || all[last].offset != offset || flagged[last] != at.IsDST() {
			all, flagged = append(all, period{start: at.UTC(), offset: offset}), append(flagged, at.IsDST())
		}
		_, end := at.ZoneBounds()
		if end.IsZero() {
			break
		}
		if end.After(at) {
			at = end
		} else { // as on the last day of a leap year
			at = at.Add(time.Hour)
		}
	}
	markSummerTime(all, flagged)
	markLastingSummer(all)
	return all
}

// markSummerTime sets the periods' savings. The database flags Ireland's winter, with a saving below zero. ICU
// wants its summer flagged.
func markSummerTime(all []period, flagged []bool) {
	standard := all[0].offset
	for i := range all {
		afterWinter := i > 0 && flagged[i-1] && all[i-1].saving == 0 && all[i-1].offset < all[i].offset
		beforeWinter := i+1 == len(all) || flagged[i+1] && all[i+1].offset < all[i].offset
		switch {
		case flagged[i] && all[i].offset > standard:
			all[i].saving = all[i].offset - standard
		case flagged[i] && all[i].offset == standard: // the standard offset has moved at the same moment
			all[i].saving = 3600
		case !flagged[i]:
			standard = all[i].offset
			if afterWinter && beforeWinter && all[i].start.Sub(all[i-1].start) < 366*24*time.Hour {
				all[i].saving = all[i].offset - all[i-1].offset
			}
		}
	}
}

// namesYear is the first year that the engines' names for zones know nothing of.
const namesYear = 2024

// markLastingSummer is for a zone that has lately kept its summer offset for good. The database calls that standard
// time. ICU would then give it the name of the old standard time, such as PST, and that means another offset.
func markLastingSummer(all []period) {
	last := len(all) - 1
	if last > 0 && all[last].start.Year() >= namesYear && all[last].offset == all[last-1].offset {
		all[last].saving = all[last-1].saving
	}
}

// A change is a yearly change of the clocks: on the first such weekday from a day of a month on, at a time of day as
// the clocks showed it before.
type change struct {
	month    time.Month
	day      int
	weekday  time.Weekday
	seconds  int
	from, to period
}

func (c change) in(year int) time.Time {
	day := time.Date(year, c.month, c.day, 0, 0, 0, 0, time.UTC)
	day = day.AddDate(0, 0, int(c.weekday-day.Weekday()+7)%7)
	return day.Add(time.Duration(c.seconds-c.from.offset) * time.Second)
}

// yearlyChanges returns the changes to summer time and back that a zone makes for ever, if it makes any.
func yearlyChanges(all []period) (toSummer, toWinter change, found bool) {
	for i, p := range all {
		if i == 0 || p.start.Year() <= regularYear {
			continue
		}
		clock := p.start.Add(time.Duration(all[i-1].offset) * time.Second)
		seconds := clock.Hour()*3600 + clock.Minute()*60
		seen := change{clock.Month(), clock.Day(), clock.Weekday(), seconds, all[i-1], p}
		earliest := &toWinter
		if p.saving > 0 {
			earliest = &toSummer
		}
		if earliest.month == 0 || seen.month < earliest.month ||
			seen.month == earliest.month && seen.day < earliest.day {
			*earliest, found = seen, true
		}
	}
	return toSummer, toWinter, found
}

// firstRegularYear returns the year from which two yearly changes describe all of a zone's periods.
func firstRegularYear(all []period, toSummer, toWinter change) int {
	same := func(a, b period) bool { return a.offset == b.offset && a.saving == b.saving }
	year := lastYear
	for ; len(all) >= 3; year-- {
		for _, i := range []int{len(all) - 1, len(all) - 2} {
			c := toWinter
			if all[i].saving > 0 {
				c = toSummer
			}
			if !all[i].start.Equal(c.in(year)) || !same(all[i], c.to) || !same(all[i-1], c.from) {
				return year + 2 // the year after an irregular one may still start differently
			}
		}
		all = all[:len(all)-2]
	}
	return year + 2
}

// describeZone returns a zone as ICU's OlsonTimeZone reads it, and adds its yearly rule to rules.
func describeZone(location *time.Location, rules table) table {
	zone := table{}
	all := periodsOf(location)
	if toSummer, toWinter, found := yearlyChanges(all); found {
		year := firstRegularYear(all, toSummer, toWinter)
		if year > regularYear+2 {
			panic(fmt.Sprintf("the changes of %s follow no yearly rule", location))
		}
		all = slices.DeleteFunc(all, func(p period) bool { return p.start.Year() >= year })
		rule := slices.Concat(toSummer.numbers(), toWinter.numbers(), numbers{int32(toSummer.to.saving)})
		name := strings.Trim(fmt.Sprint(rule), "[]") // ICU allows no brackets in a key
		rules[name] = rule
		zone["finalRule"], zone["finalRaw"], zone["finalYear"] = name, toWinter.to.offset, year
	}

	// Each period has a type, which is an offset in two parts. The first period's comes first.
	var types [][2]int32
	var typeOfEach []byte
	var early, middle, late numbers
	for i, p := range all {
		kind := [2]int32{int32(p.offset - p.saving), int32(p.saving)}
		if !slices.Contains(types, kind) {
			types = append(types, kind)
		}
		if i == 0 {
			continue
		}
		typeOfEach = append(typeOfEach, byte(slices.Index(types, kind)))
		switch start := p.start.Unix(); {
		case start < math.MinInt32:
			early = append(early, int32(start>>32), int32(start))
		case start > math.MaxInt32:
			late = append(late, int32(start>>32), int32(start))
		default:
			middle = append(middle, int32(start))
		}
	}
	var offsets numbers
	for _, kind := range types {
		offsets = append(offsets, kind[:]...)
	}
	zone["typeOffsets"], zone["typeMap"] = offsets, typeOfEach
	zone["transPre32"], zone["trans"], zone["transPost32"] = early, middle, late
	return zone
}

// numbers are the arguments of ICU's SimpleTimeZone. Its months count from 0 and its weekdays from 1, a weekday below
// zero means "on or after the day", and the last says that the time is the clocks' own.
func (c change) numbers() numbers {
	return numbers{int32(c.month - 1), int32(c.day), -int32(c.weekday + 1), int32(c.seconds), 0}
}
