package agent

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// processIDs are the IDs of a process, its parent, its group and its session.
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

// stopRounds bounds the search for the groups of a command that keeps making new ones.
const stopRounds = 8

// signalCommand sends a signal to every process group of a command.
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
	// The groups are stopped first, so that they start nothing between the search and the kill.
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
