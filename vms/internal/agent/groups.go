package agent

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// processIDs name a process and its place among the others.
type processIDs struct{ pid, parent, group, session int }

func allProcessIDs() (all []processIDs) {
	for _, pid := range otherProcesses() {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		p := processIDs{pid: pid}
		if _, err := fmt.Sscan(string(afterName), new(string), &p.parent, &p.group, &p.session); err == nil {
			all = append(all, p)
		}
	}
	return all
}

// groupsOf returns a command's own process group, and those that it has started, as the program timeout does.
// A daemon that has left for a session of its own is no longer part of the command.
func groupsOf(leader int, all []processIDs) []int {
	byPID := map[int]processIDs{}
	for _, p := range all {
		byPID[p.pid] = p
	}
	session := byPID[leader].session
	groups := []int{leader}
	known := map[int]bool{leader: true}
	for more := true; more; {
		more = false
		for _, p := range all {
			// Under gVisor all commands share init's session, so there only descent tells whose a group is.
			belongs := p.session == session && (session == leader || known[byPID[p.parent].group])
			if belongs && p.group > 1 && !known[p.group] {
				groups = append(groups, p.group)
				known[p.group] = true
				more = true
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
		send(groupsOf(leader, allProcessIDs()), number)
		return
	}
	// What is stopped starts nothing between the search and the kill.
	groups := []int{leader}
	for range stopRounds {
		send(groups, unix.SIGSTOP)
		before := len(groups)
		groups = slices.Concat(groups, groupsOf(leader, allProcessIDs()))
		slices.Sort(groups)
		groups = slices.Compact(groups)
		if len(groups) == before {
			break
		}
	}
	send(groups, number)
}
