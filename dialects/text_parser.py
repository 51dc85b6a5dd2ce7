"""xDSL's parser, with its lexer mended."""

from __future__ import annotations

import re
from contextlib import suppress

from xdsl.context import Context
from xdsl.parser import Parser, ParserState
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral


class _Lexer(MLIRLexer):
    # An option has the name of a Python parameter, which need not be ASCII.
    bare_identifier_suffix_regex = re.compile(r"(?:[\w$.]|[^\0-\x7f\s])*+")
    # Upstream's pattern backtracks, and takes exponential time to refuse a string with no end.
    # Any escape passes here, since the name of a size has those of JSON.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\.)*+"')

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        """Upstream takes a string with an escaped accent for bytes, though it prints one so."""
        match = self._unescaped_characters_regex.match(self.input.content, start_pos)
        if match is None:
            return super()._lex_string_literal(start_pos)  # which raises the error
        self.pos = match.end()
        literal, kind = StringLiteral(start_pos, self.pos, self.input), MLIRTokenKind.STRING_LIT
        if "\\" in match[0]:
            try:
                with suppress(ParseError):  # a bad escape is reported when the string is used
                    literal.bytes_contents.decode()
            except UnicodeDecodeError:
                kind = MLIRTokenKind.BYTES_LIT
        return Token(kind, literal)


class TextParser(Parser):
    """xDSL's parser, with a lexer that reads all that Lamina prints, in linear time."""

    def __init__(self, context: Context, text: str, name: str = "<text>") -> None:
        super().__init__(context, "", name)
        self._parser_state = ParserState(_Lexer(Input(text, name)))
