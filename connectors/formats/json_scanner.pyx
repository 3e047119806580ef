"""Copies fields of JSON records into columns, without the GIL and without a Python object for each.

One pass checks a record, and notes on a tape where the values on the wanted paths lie. Then each
field's path is followed over the tape. The scanner vouches only for what it is sure of. Any other
record is odd, and is for a full parser to judge.
"""

import threading

import numpy as np
import pyarrow as pa

cimport cython
from libc.stdint cimport INT64_MAX, int32_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memset

include "json_syntax.pxi"

# Of a value in a column. A column's kinds are or-ed together.
cpdef enum Kind:
    NOTHING = 0
    STRING = 1
    BOOLEAN = 2
    WHOLE = 4
    LONG_WHOLE = 8  # a float would round it
    FRACTION = 16
    SEVERAL = 32  # a value for each row of a batch
    LIST = 64
    MAPPING = 128

cpdef enum Mode:
    PLAIN  # a list or a mapping makes the record odd
    COMPOUND  # it may be a list or a mapping of plain values
    MEMBERS  # a mapping, whose values are nothing unless they are numbers
    PLAIN_MEMBERS  # a mapping, whose values are nothing if they are lists or mappings

cpdef enum Verdict:
    READ
    ODD
    READ_AS_ARRAY

cpdef enum:
    NONE = -1  # for a slot, a shape or a filter
    NO_ITEM = -2_000_000_000
    EVERY_ITEM = 2_000_000_000

cdef enum:
    LARGEST_RECORD = 16 * 1024 * 1024
    MOST_ROWS = 1_000_000
    MOST_TAPED = 64 * 1024 * 1024  # bytes
    MOST_SPELLINGS = 64
    MOST_GUESSES = 256
    GUESSED_WORDS = 4
    GUESSED = 8 * GUESSED_WORDS  # bytes
    LONGEST_ESCAPED = 256  # of a key or a filter's value
    SLACK = 32  # bytes that a buffer has beyond its capacity
    ABSENT = 0  # the tape starts with these two tokens
    UNSURE = 1


# The tables that `json_plan.Plan` describes.

cdef struct Shape:
    int32_t slots, item_shape, lists_members

cdef struct Step:
    int32_t slot, item, rest_slot, encoding_slot

cdef struct Route:
    int32_t first_step, end_step

cdef struct Field:
    int32_t first_route, end_route, mode, is_always_read, filter


cdef struct Key:  # in a hash table, where `text` is NULL in an empty place
    Text text
    uint64_t head, tail
    int32_t size, owner, slot, shape

cdef struct Guess:  # the last record's key at some place, from its first quote to its colon
    uint64_t[GUESSED_WORDS] words, masks
    int32_t size, owner
    const Key* key

cdef struct Token:
    Text start
    int32_t size  # of a plain value
    int32_t next  # in a list. In a mapping, keys and values alternate
    int32_t first, count, slots  # of a list or a mapping that has a shape
    int mark  # its first character, but 0 for every digit and sign, which no branch predicts
    bint has_escapes

cdef struct Found:
    Token* token
    const Step* each  # the steps to take from each item of that list, or NULL
    const Step* end

cdef struct Spelling:
    int32_t size, filter
    bint passes
    unsigned char[LONGEST_ESCAPED] text

cdef struct Buffer:
    uint8_t* data
    Py_ssize_t size, capacity

cdef struct Column:
    Buffer kinds, values, text
    int kinds_found
    Column* parts[4]  # the items of SEVERAL and of LIST, and the keys and values of MAPPING


@cython.final
cdef class Scanner:
    """`passes` is given a filter's number and a value's JSON, once for each way to write it."""

    cdef const int32_t[:, ::1] shape_table, step_table, route_table, field_table
    cdef const Shape* shapes
    cdef const Step* steps
    cdef const Route* routes
    cdef const Field* fields
    cdef Py_ssize_t width
    cdef object names, passes, lock
    cdef Key* keys
    cdef uint64_t key_mask
    cdef Guess[MOST_GUESSES] guesses
    cdef uint8_t keys_read  # in the record. It wraps around at MOST_GUESSES
    cdef Spelling[MOST_SPELLINGS] spellings
    cdef int spelling_count
    cdef bint has_filters, is_odd, is_out_of_memory
    cdef Column* columns
    cdef Buffer tape, slots
    cdef Text end, last_end  # of the record, and of the text that it is in

    def __cinit__(self, shapes, keys, steps, routes, fields, passes):
        self.shape_table, self.step_table = shapes, steps
        self.route_table, self.field_table = routes, fields
        self.shapes, self.steps = <Shape*>&self.shape_table[0, 0], <Step*>&self.step_table[0, 0]
        self.routes, self.fields = <Route*>&self.route_table[0, 0], <Field*>&self.field_table[0, 0]
        self.names, self.passes, self.lock = tuple(keys), passes, threading.Lock()
        self.has_filters = any([self.fields[at].filter != NONE for at in range(len(fields))])
        self.key_mask = (8 << len(keys).bit_length()) - 1
        self.keys = <Key*>calloc(self.key_mask + 1, sizeof(Key))
        self.columns = <Column*>calloc(len(fields), sizeof(Column))
        if not (self.keys and self.columns and reserve(&self.tape, 2 * sizeof(Token))):
            raise MemoryError
        self.width = len(fields)
        self.token(self.new_token()).mark = c"n"
        self.token(self.new_token()).mark = c"?"
        cdef Key key
        for owner, name, slot, shape in self.names:
            key = key_of(owner, <bytes?>name, len(name))
            key.slot, key.shape = slot, shape
            self.place_of(&key)[0] = key

    def __dealloc__(self):
        for at in range(self.width):
            release(&self.columns[at])
        free(self.columns)
        free(self.keys)
        free(self.tape.data)
        free(self.slots.data)

    def scan(
        self,
        const uint8_t[::1] text not None,
        const int64_t[::1] offsets not None,
        const uint8_t[::1] is_wanted not None,
    ):
        """Each record lies between two of the `offsets`. Returns their verdicts, and the columns.

        A column is its kinds or-ed together, each value's kind, each value, its strings end to end,
        and its parts. The value of a string, a list or a mapping is its length. An odd record's
        values mean nothing.
        """
        cdef Py_ssize_t row, at, count = is_wanted.shape[0]
        if offsets.shape[0] != count + 1:
            raise ValueError("the offsets do not fit the records")
        for row in range(count):
            if not 0 <= offsets[row] <= offsets[row + 1] <= text.shape[0]:
                raise ValueError("the offsets are out of order")
        verdicts = np.empty(count, np.uint8)
        cdef uint8_t[::1] verdict = verdicts
        cdef Text start = &text[0]
        with self.lock:
            self.is_out_of_memory, self.last_end = False, start + text.shape[0]
            for at in range(self.width):
                clear(&self.columns[at])
            with nogil:
                for row in range(count):
                    self.end = start + offsets[row + 1]
                    verdict[row] = self.read(start + offsets[row] if is_wanted[row] else NULL)
            if self.is_out_of_memory:
                raise MemoryError
            return verdicts, [exported(&self.columns[at]) for at in range(self.width)]

    cdef inline Verdict read(self, Text at) except? ODD nogil:
        cdef Py_ssize_t place
        cdef Token* record = self.tape_record(at) if at else NULL
        cdef bint is_wanted = record != NULL
        self.is_odd = at != NULL and not record
        if record and record.mark == c"[":
            self.is_odd = record.count > MOST_ROWS
            for place in range(self.width):
                self.add_rows(&self.columns[place], record, &self.fields[place])
            return ODD if self.is_odd else READ_AS_ARRAY
        if record and self.has_filters:
            is_wanted = self.may_pass(record)
        for place in range(self.width):
            if is_wanted or (record and self.fields[place].is_always_read):
                self.add_field(&self.columns[place], record, &self.fields[place])
            else:
                self.put(&self.columns[place], NOTHING, 0)
        return ODD if self.is_odd else READ

    # Checking a record, and taping it.

    cdef inline Token* tape_record(self, Text at) noexcept nogil:
        self.tape.size, self.slots.size, self.keys_read = 2 * sizeof(Token), 0, 0
        if self.end - at > LARGEST_RECORD:
            return NULL
        at = after_space(at, self.end)
        if at == self.end or at[0] not in b"{[":
            return NULL
        at = self.tape_value(at, 0, 0)
        return self.token(UNSURE + 1) if at and after_space(at, self.end) == self.end else NULL

    cdef inline Token* token(self, int32_t number) noexcept nogil:
        return <Token*>self.tape.data + number

    cdef inline int32_t new_token(self) noexcept nogil:
        cdef size_t size = self.tape.size
        if size > MOST_TAPED or not reserve(&self.tape, sizeof(Token)):
            return -1
        self.tape.size = size + sizeof(Token)
        memset(self.tape.data + size, 0, sizeof(Token))
        return size // sizeof(Token)

    cdef inline Text tape_value(self, Text at, int32_t shape, int depth) noexcept nogil:
        """Its token is the next on the tape."""
        cdef int32_t number = self.new_token()
        if number < 0 or at == self.end:
            return NULL
        cdef Token* token = self.token(number)
        token.start, token.mark = at, c"0" if c"-" <= at[0] <= c"9" else at[0]
        if at[0] in b"{[":
            return self.tape_nested(at, number, shape, depth + 1)
        if at := plain_value_end(at, self.end, &token.has_escapes):
            token.size = at - token.start
        return at

    cdef Text tape_nested(self, Text at, int32_t number, int32_t shape, int depth) noexcept nogil:
        if shape == NONE or (at[0] == c"[" and self.shapes[shape].item_shape == NONE):
            self.token(number).count = NONE
            return nested_end(at, self.end, depth)
        if at[0] == c"{":
            return self.tape_object(at, number, shape, depth)
        return self.tape_list(at, number, self.shapes[shape].item_shape, depth)

    cdef inline Text tape_next(
        self, Text at, int32_t shape, int depth, int32_t parent, int32_t* last
    ) noexcept nogil:
        """Tapes a value, and links it to the last of its parent's."""
        cdef int32_t number = <size_t>self.tape.size // sizeof(Token)
        if last[0]:
            self.token(last[0]).next = number
        else:
            self.token(parent).first = number
        last[0] = number
        return self.tape_value(at, shape, depth)

    cdef Text tape_list(self, Text at, int32_t number, int32_t shape, int depth) noexcept nogil:
        cdef Text end = self.end
        cdef int32_t last = 0
        at = after_space(at + 1, end)
        if depth > DEEPEST or at == end:
            return NULL
        if at[0] == c"]":
            return at + 1
        while at := self.tape_next(at, shape, depth, number, &last):
            self.token(number).count += 1
            at = after_space(at, end)
            if at == end or at[0] != c",":
                return after_word(at, end, b"]", 1)
            at = after_space(at + 1, end)
        return NULL

    cdef Text tape_object(self, Text at, int32_t number, int32_t shape, int depth) noexcept nogil:
        cdef Text end = self.end, name
        cdef Py_ssize_t size = self.shapes[shape].slots * sizeof(int32_t), slots = self.slots.size
        cdef bint is_listed = self.shapes[shape].lists_members
        cdef int32_t last = 0, value
        cdef const Key* key
        at = after_space(at + 1, end)
        if depth > DEEPEST or at == end or slots > MOST_TAPED or not reserve(&self.slots, size + 1):
            return NULL
        memset(self.slots.data + slots, 0, size)
        self.slots.size += size
        self.token(number).slots, self.token(number).count = slots, 0 if is_listed else NONE
        if at[0] == c"}":
            return at + 1
        while at < end and at[0] == c'"':
            name = at
            if not (at := self.read_key(at, shape, &key)):
                return NULL
            if is_listed and not self.tape_next(name, NONE, depth, number, &last):
                return NULL
            at = after_space(at, end)
            if key.text:  # of two alike, the last stands, as in other parsers
                value = <size_t>self.tape.size // sizeof(Token)
                (<int32_t*>(self.slots.data + slots))[key.slot] = value
            if is_listed:
                self.token(number).count += 1
                at = self.tape_next(at, key.shape if key.text else NONE, depth, number, &last)
            else:
                at = self.tape_value(at, key.shape, depth) if key.text else value_end(at, end, depth)
            if not at:
                return NULL
            at = after_space(at, end)
            if at == end or at[0] != c",":
                return after_word(at, end, b"}", 1)
            at = after_space(at + 1, end)
        return NULL

    cdef inline Text read_key(self, Text at, int32_t shape, const Key** key) noexcept nogil:
        """From its first quote to after its colon. `key` gets an empty place if it is not wanted."""
        cdef Guess* guess = &self.guesses[self.keys_read]
        cdef uint64_t differences = 0
        cdef int word
        self.keys_read += 1
        if guess.owner == shape and 0 < guess.size <= self.end - at and self.last_end - at >= GUESSED:
            for word in range(GUESSED_WORDS):
                differences |= (word_at(at + 8 * word) ^ guess.words[word]) & guess.masks[word]
            if not differences:
                key[0] = guess.key
                return at + guess.size
        return self.read_new_key(at, shape, key, guess)

    cdef Text read_new_key(self, Text start, int32_t shape, const Key** key, Guess* guess) noexcept nogil:
        cdef uint8_t[LONGEST_ESCAPED] plain
        cdef bint has_escapes = False
        cdef Text name = start + 1, at = string_end(name, self.end, &has_escapes)
        if not at:
            return NULL
        cdef Py_ssize_t size = at - 1 - name
        if has_escapes:
            if size > LONGEST_ESCAPED:
                return NULL
            size, name = unescape(name, name + size, plain), plain
        cdef Key wanted = key_of(shape, name, size)
        key[0] = self.place_of(&wanted)
        at = after_word(after_space(at, self.end), self.end, b":", 1)
        if at and at - start <= GUESSED:
            guess.size, guess.owner, guess.key = at - start, shape, key[0]
            memcpy(guess.words, start, guess.size)
            memset(guess.masks, 0, GUESSED)
            memset(guess.masks, 0xFF, guess.size)
        return at

    cdef inline Key* place_of(self, const Key* key) noexcept nogil:
        cdef uint64_t mixer = 0x9E3779B97F4A7C15ULL
        cdef uint64_t at = ((key.head + key.owner) * mixer ^ key.tail) * mixer
        cdef Key* known
        at = at >> 32 ^ at >> 52
        while True:
            known = &self.keys[at & self.key_mask]
            if not known.text or are_equal(known, key):
                return known
            at += 1

    # Following paths over the tape, as `paths.find` does over a parsed record.

    cdef inline Token* member(self, Token* owner, int32_t slot) noexcept nogil:
        return self.token((<int32_t*>(self.slots.data + owner.slots))[slot])

    cdef inline Found find(self, Token* record, const Field* field) noexcept nogil:
        cdef Found found = Found(self.token(ABSENT), NULL, NULL)
        cdef const Route* route = self.routes + field.first_route
        while route < self.routes + field.end_route:
            found = self.walk(record, self.steps + route.first_step, self.steps + route.end_step)
            if not (found.token.mark == c"n" or (found.token.mark == c'"' and found.token.size == 2)):
                break
            route += 1
        return found

    cdef inline Found walk(self, Token* token, const Step* step, const Step* end) noexcept nogil:
        cdef int32_t item
        while step < end:
            if token.mark == c"{" and step.slot != NONE:
                if step.rest_slot != NONE and self.member(token, step.rest_slot).mark != c"n":
                    return Found(self.member(token, step.rest_slot), NULL, NULL)
                if step.encoding_slot != NONE and may_say_base64(self.member(token, step.encoding_slot)):
                    return Found(self.token(UNSURE), NULL, NULL)
                token = self.member(token, step.slot)
            elif token.mark == c"[" and step.item == EVERY_ITEM:
                return Found(token, step + 1, end)
            elif token.mark == c"[" and step.item != NO_ITEM and -token.count <= step.item < token.count:
                item = step.item + (token.count if step.item < 0 else 0)
                token = self.token(token.first)
                for _ in range(item):
                    token = self.token(token.next)
            else:  # a string may hold JSON or CSV
                return Found(self.token(UNSURE if token.mark == c'"' else ABSENT), NULL, NULL)
            step += 1
        return Found(token, NULL, NULL)

    cdef bint may_pass(self, Token* record) except -1 nogil:
        """False only if a filter certainly drops the record."""
        cdef Py_ssize_t place
        cdef Found found
        for place in range(self.width):
            if self.fields[place].filter != NONE:
                found = self.find(record, &self.fields[place])
                if found.token.mark not in b"{[?" and not self.is_passed(place, found.token):
                    return False
        return True

    cdef inline bint is_passed(self, Py_ssize_t place, Token* token) except -1 nogil:
        cdef int32_t filter = self.fields[place].filter
        cdef Spelling* known = self.spellings
        if token.mark == c"n":
            return False
        while known < self.spellings + self.spelling_count:
            if known.filter == filter and known.size == token.size:
                if memcmp(known.text, token.start, token.size) == 0:
                    return known.passes
            known += 1
        if self.spelling_count == MOST_SPELLINGS or token.size > LONGEST_ESCAPED:
            return True
        with gil:
            known.passes = self.passes(filter, token.start[: token.size])
        memcpy(known.text, token.start, token.size)
        known.filter, known.size = filter, token.size
        self.spelling_count += 1
        return known.passes

    # Writing the columns.

    cdef inline void add_field(self, Column* column, Token* record, const Field* field) noexcept nogil:
        cdef Found found = self.find(record, field)
        if found.each:
            self.add_several(column, found, field.mode)
        else:
            self.add(column, found.token, field.mode)

    cdef void add_rows(self, Column* column, Token* record, const Field* field) noexcept nogil:
        """For a record that is an array of objects."""
        cdef Column* rows = self.part(column, 0)
        cdef Token* row = self.token(record.first)
        self.put(column, SEVERAL, record.count)
        for _ in range(record.count if rows else 0):
            self.is_odd |= row.mark != c"{"
            self.add_field(rows, row if row.mark == c"{" else self.token(ABSENT), field)
            row = self.token(row.next)

    cdef void add_several(self, Column* column, Found several, int mode) noexcept nogil:
        cdef Column* rows = self.part(column, 0)
        cdef Token* row = self.token(several.token.first)
        cdef Found found
        self.put(column, SEVERAL, several.token.count)
        for _ in range(several.token.count if rows else 0):
            found = self.walk(row, several.each, several.end)
            if found.each:
                self.add_several(rows, found, mode)
            else:
                self.add(rows, found.token, mode)
            row = self.token(row.next)

    cdef inline void add(self, Column* column, Token* token, int mode) noexcept nogil:
        if token.mark == c'"':
            self.add_string(column, token)
        elif is_number(token):
            self.add_number(column, token)
        elif token.mark in b"tf":
            self.put(column, BOOLEAN, token.mark == c"t")
        elif token.mark in b"{[" and mode != PLAIN and token.count != NONE:
            self.add_compound(column, token, mode)
        else:
            self.is_odd |= token.mark != c"n"
            self.put(column, NOTHING, 0)

    cdef void add_compound(self, Column* column, Token* token, int mode) noexcept nogil:
        cdef bint is_mapping = token.mark == c"{", is_kept
        cdef Column* keys = self.part(column, 2)
        cdef Column* values = self.part(column, 3 if is_mapping else 1)
        cdef Token* item = self.token(token.first)
        self.put(column, MAPPING if is_mapping else LIST, token.count)
        for _ in range(token.count if keys and values else 0):
            if is_mapping:
                self.add_string(keys, item)
                item = self.token(item.next)
            is_kept = is_number(item) if mode == MEMBERS else mode == COMPOUND or item.mark not in b"{["
            self.add(values, item if is_kept else self.token(ABSENT), PLAIN)
            item = self.token(item.next)

    cdef inline void add_string(self, Column* column, Token* token) noexcept nogil:
        cdef Py_ssize_t size = token.size - 2
        cdef Text start = token.start + 1
        if not reserve(&column.text, size + 1):
            self.is_out_of_memory = True
            return
        cdef uint8_t* target = column.text.data + column.text.size
        if token.has_escapes:
            size = unescape(start, start + size, target)
        elif size <= SLACK <= self.last_end - start:
            memcpy(target, start, SLACK)  # a fixed size needs no call
        else:
            memcpy(target, start, size)
        column.text.size += size
        self.put(column, STRING, size)

    cdef inline void add_number(self, Column* column, Token* token) noexcept nogil:
        cdef bint is_negative = token.start[0] == c"-"
        cdef Text first = token.start + is_negative, end = token.start + token.size
        cdef uint64_t digits = 0
        cdef Text at = add_digits(first, end, &digits)
        cdef double fraction
        cdef int64_t bits
        if at < end:
            fraction = fraction_of(first, at, end, digits) * (1 - 2 * is_negative)
            memcpy(&bits, &fraction, 8)
            self.put(column, FRACTION, bits)
        elif at - first > EXACT_DIGITS or digits > <uint64_t>INT64_MAX:
            self.is_odd = True
            self.put(column, NOTHING, 0)
        else:
            bits = <int64_t>digits * (1 - 2 * is_negative)
            self.put(column, WHOLE if at - first <= 15 else LONG_WHOLE, bits)

    cdef inline void put(self, Column* column, Kind kind, int64_t value) noexcept nogil:
        cdef Py_ssize_t size = column.kinds.size
        if size == column.kinds.capacity:
            if not (grow(&column.values, 16 * (size + 1)) and grow(&column.kinds, 2 * (size + 1))):
                self.is_out_of_memory = True
                return
        column.kinds.size, column.kinds_found = size + 1, column.kinds_found | kind
        (<int64_t*>column.values.data)[size] = value
        column.kinds.data[size] = kind

    cdef inline Column* part(self, Column* column, int place) noexcept nogil:
        if not column.parts[place]:
            column.parts[place] = <Column*>calloc(1, sizeof(Column))
            self.is_out_of_memory |= not column.parts[place]
        return column.parts[place]


cdef inline Text plain_value_end(Text at, Text end, bint* has_escapes) noexcept nogil:
    """`at` is before `end`."""
    if at[0] == c'"':
        return string_end(at + 1, end, has_escapes)
    if at[0] == c"t":
        return after_word(at, end, b"true", 4)
    if at[0] == c"f":
        return after_word(at, end, b"false", 5)
    return after_word(at, end, b"null", 4) if at[0] == c"n" else number_end(at, end)


cdef inline Text value_end(Text at, Text end, int depth) noexcept nogil:
    """Checks a value that is not wanted."""
    cdef bint has_escapes
    if at == end:
        return NULL
    return nested_end(at, end, depth + 1) if at[0] in b"{[" else plain_value_end(at, end, &has_escapes)


cdef Text nested_end(Text at, Text end, int depth) noexcept nogil:
    cdef bint has_escapes, is_object = at[0] == c"{"
    cdef unsigned char closer = c"}" if is_object else c"]"
    if depth > DEEPEST:
        return NULL
    at = after_space(at + 1, end)
    if at < end and at[0] == closer:
        return at + 1
    while True:
        if is_object:
            if at == end or at[0] != c'"' or not (at := string_end(at + 1, end, &has_escapes)):
                return NULL
            if not (at := after_colon(at, end)):
                return NULL
        if not (at := value_end(at, end, depth)):
            return NULL
        at = after_space(at, end)
        if at == end or at[0] != c",":
            return at + 1 if at < end and at[0] == closer else <Text>NULL
        at = after_space(at + 1, end)


cdef inline bint is_number(Token* token) noexcept nogil:
    return token.mark in b"0NI"


cdef inline bint may_say_base64(Token* token) noexcept nogil:
    return token.has_escapes or (token.size == 8 and memcmp(token.start, b'"BASE64"', 8) == 0)


cdef inline Key key_of(int32_t owner, Text text, Py_ssize_t size) noexcept nogil:
    """Its first and last eight bytes tell nearly every key from the others."""
    cdef uint64_t head = 0, tail = 0
    if size >= 8:
        head, tail = word_at(text), word_at(text + size - 8)
    else:
        memcpy(&head, text, size)
    return Key(text, head, tail, size, owner, NONE, NONE)


cdef inline bint are_equal(const Key* one, const Key* other) noexcept nogil:
    if one.head != other.head or one.tail != other.tail or one.owner != other.owner:
        return False
    return one.size == other.size and (one.size <= 16 or memcmp(one.text, other.text, one.size) == 0)


cdef inline bint reserve(Buffer* buffer, Py_ssize_t more) noexcept nogil:
    return buffer.size + more <= buffer.capacity or grow(buffer, 2 * (buffer.size + more))


cdef bint grow(Buffer* buffer, Py_ssize_t capacity) noexcept nogil:
    cdef void* data = realloc(buffer.data, capacity + SLACK)
    if data:
        buffer.data, buffer.capacity = <uint8_t*>data, capacity
    return data != NULL


cdef void clear(Column* column) noexcept:
    column.kinds.size = column.text.size = column.kinds_found = 0
    for part in column.parts:
        if part:
            clear(part)


cdef void release(Column* column) noexcept:
    free(column.kinds.data)
    free(column.values.data)
    free(column.text.data)
    for part in column.parts:
        if part:
            release(part)
            free(part)


cdef tuple exported(Column* column):
    has_parts = column.kinds_found >= SEVERAL
    parts = [exported(part) if has_parts and part != NULL else None for part in column.parts]
    column.values.size = 8 * column.kinds.size
    kinds, values = copied(&column.kinds), copied(&column.values).view(np.int64)
    return column.kinds_found, kinds, values, copied(&column.text), parts


cdef object copied(Buffer* buffer):
    array = np.frombuffer(pa.allocate_buffer(buffer.size), np.uint8)  # Arrow reuses its pages
    cdef uint8_t[::1] target = array
    if buffer.size:
        memcpy(&target[0], buffer.data, buffer.size)
    return array
