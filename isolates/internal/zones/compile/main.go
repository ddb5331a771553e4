// Command compile turns a directory like /usr/share/zoneinfo into the ICU data package that package zones embeds.
//
// Usage: compile DIRECTORY > FILE
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// icuAliases are names that ICU, and so Node.js, accepts although the IANA database lacks them.
var icuAliases = map[string]string{
	"ACT": "Australia/Darwin", "AET": "Australia/Sydney", "AGT": "America/Argentina/Buenos_Aires",
	"ART": "Africa/Cairo", "AST": "America/Anchorage", "BET": "America/Sao_Paulo", "BST": "Asia/Dhaka",
	"CAT": "Africa/Maputo", "CNT": "America/St_Johns", "CST": "America/Chicago", "CTT": "Asia/Shanghai",
	"EAT": "Africa/Nairobi", "ECT": "Europe/Paris", "IET": "America/Indiana/Indianapolis", "IST": "Asia/Kolkata",
	"JST": "Asia/Tokyo", "MIT": "Pacific/Apia", "NET": "Asia/Yerevan", "NST": "Pacific/Auckland",
	"PLT": "Asia/Karachi", "PNT": "America/Phoenix", "PRT": "America/Puerto_Rico", "PST": "America/Los_Angeles",
	"SST": "Pacific/Guadalcanal", "VST": "Asia/Ho_Chi_Minh",
	"Canada/East-Saskatchewan": "America/Regina", "US/Pacific-New": "America/Los_Angeles",
}

// A database is the IANA database, as zic has compiled it.
type database struct {
	dir, version string
	// targets has, for each name, the zone that it stands for. A zone stands for itself.
	targets map[string]string
	// countries has the country code of each zone that is a place.
	countries map[string]string
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: compile DIRECTORY > FILE")
	}
	db := database{dir: os.Args[1], targets: maps.Clone(icuAliases), countries: map[string]string{}}
	for _, fields := range db.records("tzdata.zi") {
		switch {
		case fields[0] == "Z":
			db.targets[fields[1]] = fields[1]
		case fields[0] == "L":
			db.targets[fields[2]] = fields[1]
		case fields[0] == "#" && fields[1] == "version":
			db.version = fields[2]
		}
	}
	for _, fields := range db.records("zone.tab") {
		if !strings.HasPrefix(fields[0], "#") {
			db.countries[fields[2]] = fields[0]
		}
	}
	if _, err := os.Stdout.Write(encodePackage(encodeBundle(db.bundle()))); err != nil {
		log.Fatal(err)
	}
	fmt.Fprintf(os.Stderr, "Compiled %d names of version %s.\n", len(db.targets), db.version)
}

func (db database) read(name string) []byte {
	data, err := os.ReadFile(filepath.Join(db.dir, name))
	if err != nil {
		log.Fatal(err)
	}
	return data
}

// records returns the fields of each line of a file that has at least three.
func (db database) records(name string) (all [][]string) {
	for line := range strings.Lines(string(db.read(name))) {
		if fields := strings.Fields(line); len(fields) >= 3 {
			all = append(all, fields)
		}
	}
	return all
}

// bundle returns the content of zoneinfo64.res. Its arrays are in the order of the names, which ICU searches.
func (db database) bundle() table {
	sorted := slices.Sorted(maps.Keys(db.targets))
	var names, regions, zones array
	rules := table{}
	for _, name := range sorted {
		names = append(names, name)
		regions = append(regions, db.region(name))
		if target := db.targets[name]; target != name {
			zones = append(zones, slices.Index(sorted, target))
			continue
		}
		location, err := time.LoadLocationFromTZData(name, db.read(name))
		if err != nil {
			log.Fatalf("%s: %v", name, err)
		}
		zones = append(zones, describeZone(location, rules))
	}
	return table{"Names": names, "Regions": regions, "Zones": zones, "Rules": rules, "TZVersion": db.version}
}

// region returns the country of a place, or else the code for the whole world.
func (db database) region(name string) string {
	if country := db.countries[name]; country != "" {
		return country
	}
	if country := db.countries[db.targets[name]]; country != "" && strings.Contains(name, "/") {
		return country
	}
	return "001"
}
