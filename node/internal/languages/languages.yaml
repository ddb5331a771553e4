# The languages of whole programs. A node's --languages file has the same form.
- name: bash
  aliases: [sh, shell]
  file: main.sh
  run: bash "$BUILD/main.sh" "$@"
  needs: bash
- name: perl
  aliases: [pl]
  file: main.pl
  run: perl -I "$BUILD" "$BUILD/main.pl" "$@"
  needs: perl
- name: c
  file: main.c
  compile: gcc -std=gnu17 -O2 -o main *.c -lm -pthread
  run: '"$BUILD/main" "$@"'
  needs: gcc
  template: polyglot
- name: cpp
  aliases: [c++]
  file: main.cpp
  compile: g++ -std=gnu++20 -O2 -o main *.cpp -pthread
  run: '"$BUILD/main" "$@"'
  needs: g++
  template: polyglot
- name: go
  aliases: [golang]
  file: main.go
  compile: go build -o main *.go
  run: '"$BUILD/main" "$@"'
  needs: go
  template: polyglot
- name: rust
  aliases: [rs]
  file: main.rs
  compile: rustc --edition 2021 -O -o main main.rs
  run: '"$BUILD/main" "$@"'
  needs: rustc
  template: polyglot
- name: java
  file: Main.java
  compile: javac -encoding UTF-8 -d . Main.java
  run: java -cp "$BUILD" Main "$@"
  needs: javac
  template: polyglot
- name: ruby
  aliases: [rb]
  file: main.rb
  run: ruby -I "$BUILD" "$BUILD/main.rb" "$@"
  needs: ruby
  template: polyglot
- name: php
  file: main.php
  run: php -f "$BUILD/main.php" -- "$@"
  needs: php
  template: polyglot
- name: lua
  file: main.lua
  run: LUA_PATH="$BUILD/?.lua;;" lua5.4 "$BUILD/main.lua" "$@"
  needs: lua5.4
  template: polyglot
- name: sqlite
  aliases: [sqlite3, sql]
  file: main.sql
  # The one argument is a database file.
  run: sqlite3 -bail "${1:-:memory:}" ".read $BUILD/main.sql"
  needs: sqlite3
  template: polyglot
