package agent

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A kin is a process, with its place among the others.
type kin struct{ pid, parent, group, session int }

func allKin() (all []kin) {
	for _, pid := range otherProcesses() {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		k := kin{pid: pid}
		if _, err := fmt.Sscan(string(afterName), new(string), &k.parent, &k.group, &k.session); err == nil {
			all = append(all, k)
		}
	}
	return all
}

// groupsOf returns a command's own process group, and those that it has started, as the program timeout does.
// A daemon that has left for a session of its own is no longer part of the command.
func groupsOf(leader int, all []kin) []int {
	byPID := map[int]kin{}
	for _, k := range all {
		byPID[k.pid] = k
	}
	session := byPID[leader].session
	groups, known := []int{leader}, map[int]bool{leader: true}
	for more := true; more; {
		more = false
		for _, k := range all {
			// Under gVisor all commands share init's session, so there only descent tells whose a group is.
			belongs := k.session == session && (session == leader || known[byPID[k.parent].group])
			if belongs && k.group > 1 && !known[k.group] {
				groups, known[k.group], more = append(groups, k.group), true, true
			}
		}
	}
	return groups
}

// stopRounds bounds the chase after a command that keeps making groups.
const stopRounds = 8

// signalCommand sends a signal to all of a command.
func signalCommand(leader int, number unix.Signal) {
	send := func(groups []int, number unix.Signal) {
		for _, group := range slices.Backward(groups) {
			unix.Kill(-group, number)
		}
	}
	if number != unix.SIGKILL {
		send(groupsOf(leader, allKin()), number)
		return
	}
	// What is stopped starts nothing between the search and the kill.
	groups := []int{leader}
	for range stopRounds {
		send(groups, unix.SIGSTOP)
		before := len(groups)
		groups = slices.Concat(groups, groupsOf(leader, allKin()))
		slices.Sort(groups)
		if groups = slices.Compact(groups); len(groups) == before {
			break
		}
	}
	send(groups, number)
}
