package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/sdk/go/httpapi"
)

func listLanguages(ctx context.Context, node httpapi.Node) ([]sandbox.Language, error) {
	var list struct{ Languages []sandbox.Language }
	err := node.Call(ctx, httpapi.ListLanguages(), &list)
	return list.Languages, err
}

func languagesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "languages", Short: "List the languages that run takes", Args: cobra.NoArgs}
	asJSON := JSONFlag(cmd)
	cmd.RunE = withNode(func(ctx context.Context, node httpapi.Node, _ []string) error {
		all, err := listLanguages(ctx, node)
		if err != nil {
			return err
		}
		if *asJSON {
			return PrintJSON(all)
		}
		out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(out, "NAME\tALIASES\tRUNS AS\tTEMPLATE")
		for _, l := range all {
			runsAs := "programs"
			if l.Cells {
				runsAs = "cells"
			}
			row := []string{l.Name, strings.Join(l.Aliases, ","), runsAs, cmp.Or(l.Template, "base")}
			fmt.Fprintln(out, Printable(strings.Join(row, "\t")))
		}
		return out.Flush()
	})
	return cmd
}

// languageOf returns the language that a file's extension stands for, or "" if the extension is unknown.
func languageOf(ctx context.Context, node httpapi.Node, file string) (string, error) {
	extension := strings.ToLower(filepath.Ext(file))
	if extension == ".mts" || extension == ".cts" {
		return "typescript", nil
	}
	if extension == "" {
		return "", nil
	}
	all, err := listLanguages(ctx, node)
	if i := slices.IndexFunc(all, func(l sandbox.Language) bool {
		return strings.ToLower(filepath.Ext(l.File)) == extension
	}); i >= 0 {
		return all[i].Name, nil
	}
	return "", err
}

// imageFiles has the file extension for each type of output that is saved as a file.
var imageFiles = map[string]string{
	"image/png":       ".png",
	"image/jpeg":      ".jpg",
	"image/gif":       ".gif",
	"image/svg+xml":   ".svg",
	"application/pdf": ".pdf",
}

// showOutputs saves each image as a new file in dir, and prints the text of the other outputs.
func showOutputs(outputs []sandbox.RichOutput, dir string) error {
	shown := map[int]bool{0: true}
	for _, output := range outputs {
		data := []byte(output.Data)
		err := error(nil)
		extension := imageFiles[output.MimeType]
		if extension != "" && extension != ".svg" {
			data, err = base64.StdEncoding.DecodeString(output.Data)
		}
		if extension != "" && err == nil {
			err = saveNew(dir, extension, data)
		} else if err == nil && !shown[output.Display] {
			if output.MimeType != "application/json" && output.MimeType != "text/markdown" {
				data = []byte(output.Text)
			}
			err = show(os.Stdout, append(data, '\n'))
		}
		shown[output.Display] = true
		if err != nil {
			return fmt.Errorf("keep the run's %.40s: %w", output.MimeType, err)
		}
	}
	return nil
}

func saveNew(dir, extension string, data []byte) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for n := 1; ; n++ {
		f, err := os.OpenFile(
			filepath.Join(dir, fmt.Sprint("chart-", n, extension)),
			os.O_WRONLY|os.O_CREATE|os.O_EXCL,
			0o666,
		)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err != nil {
			return err
		}
		_, err = f.Write(data)
		if err = errors.Join(err, f.Close()); err == nil {
			fmt.Fprintln(os.Stderr, "Saved", f.Name())
		}
		return err
	}
}
