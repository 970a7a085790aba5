//! Comparisons that SQLite would answer with wrong rows: to it, any text is greater than any number, and false.

use std::sync::LazyLock;

use anyhow::bail;
use regex_lite::Regex;

use super::printed::{Column, Type};

/// A comment, a text, a quoted name, a word, an operator, or any other sign.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?s)--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|\w+|[<>=!]+|\S"#;
    Regex::new(pattern).expect("the pattern is valid")
});

const EQUALITIES: [&str; 8] = ["=", "==", "!=", "<>", "is", "like", "glob", "when"];
const RANKINGS: [&str; 4] = ["<", "<=", ">", ">="];
/// Their result has the type of their argument.
const AGGREGATES: [&str; 5] = ["avg", "max", "min", "sum", "total"];
const BEFORE_A_CONDITION: [&str; 7] = ["and", "having", "not", "on", "or", "when", "where"];
const AFTER_A_CONDITION: [&str; 9] = ["", ";", ")", "and", "group", "limit", "or", "order", "then"];

/// A statement without its comments. All but its texts is in lower case, and names have no quotes.
pub struct Statement(Vec<String>);

/// Which uses of a name mean a table's column.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    /// No other table has another type under that name.
    Any,
    /// Those that name this table, or its alias.
    Table(&'a str),
}

/// The tokens on both sides of a column or a call.
struct Operand<'a> {
    before: &'a [String],
    after: &'a [String],
}

impl Statement {
    pub fn new(sql: &str) -> Self {
        let tokens = TOKEN.find_iter(sql).map(|found| found.as_str());
        let code = tokens.filter(|token| !token.starts_with("--") && !token.starts_with("/*"));
        let normal = |token: &str| match text_of(token) {
            Some(_) => token.into(),
            None => token.trim_matches(['"', '`', '[', ']']).to_lowercase(),
        };
        Self(code.map(normal).collect())
    }

    /// Fails if a column is compared with a text that it would have converted, or if its texts are taken for more.
    pub fn check_column(&self, column: &Column, owner: Owner) -> anyhow::Result<()> {
        let Column { name, r#type } = column;
        for operand in self.uses_of(name, owner) {
            for text in operand.texts() {
                if let Some(advice) = r#type.advice_for(text) {
                    bail!("no {name} is the text '{text}'; write {advice}");
                }
            }
            if *r#type == Type::Text && operand.is_ranked_against_a_number() {
                bail!("{name} holds texts, which do not sort as numbers; write cast({name} as real)");
            }
            if *r#type == Type::Text && operand.is_a_flag() {
                bail!("{name} holds texts, not true or false; write one, as in {name} = 'True'");
            }
        }
        Ok(())
    }

    /// Fails if the result of one of our functions is compared with a text that has not been through it.
    pub fn check_calls(&self) -> anyhow::Result<()> {
        for function in ["quantity", "version"] {
            let starts = (0..self.0.len()).filter(|place| self.0[*place] == function && at(&self.0, place + 1) == "(");
            for start in starts {
                let operand = self.operand(start, start + 1 + length_of_brackets(&self.0[start + 1..]));
                if let Some(text) = operand.texts().first() {
                    bail!("{function}() cannot be compared with the text '{text}'; write {function}('{text}')");
                }
            }
        }
        Ok(())
    }

    /// Whether it asks if a column of numbers is greater or less, without a look at what its cells are.
    pub fn ranks(&self, column: &Column, owner: Owner) -> bool {
        let is_ranked = |operand: Operand| {
            let sides = [back(operand.before, 0), at(operand.after_not(), 0)];
            sides.iter().any(|side| RANKINGS.contains(side) || *side == "between") && operand.texts().is_empty()
        };
        let has_numbers = matches!(column.r#type, Type::Number | Type::Quantity);
        has_numbers && !self.0.iter().any(|token| token == "typeof") && self.uses_of(&column.name, owner).any(is_ranked)
    }

    fn uses_of<'a>(&'a self, name: &'a str, owner: Owner<'a>) -> impl Iterator<Item = Operand<'a>> {
        (0..self.0.len()).filter_map(move |place| {
            let before = &self.0[..place];
            let qualifier = (back(before, 0) == ".").then(|| back(before, 1));
            let is_the_name = self.0[place] == name && !["(", "."].contains(&at(&self.0, place + 1));
            let is_meant = || match owner {
                Owner::Any => true,
                Owner::Table(table) => qualifier.is_some_and(|qualifier| self.stands_for(qualifier, table)),
            };
            let start = place.saturating_sub(2 * usize::from(qualifier.is_some()));
            (is_the_name && is_meant()).then(|| self.operand(start, place + 1))
        })
    }

    fn stands_for(&self, alias: &str, table: &str) -> bool {
        let words = Vec::from_iter(self.0.iter().map(String::as_str).filter(|token| *token != "as"));
        alias == table || words.windows(2).any(|pair| pair == [table, alias])
    }

    fn operand(&self, start: usize, end: usize) -> Operand<'_> {
        let (before, after) = (&self.0[..start], &self.0[end..]);
        if AGGREGATES.contains(&back(before, 1)) && back(before, 0) == "(" && at(after, 0) == ")" {
            return self.operand(start - 2, end + 1);
        }
        Operand { before, after }
    }
}

impl<'a> Operand<'a> {
    fn after_not(&self) -> &'a [String] {
        &self.after[usize::from(at(self.after, 0) == "not")..]
    }

    /// The texts that it is compared with.
    fn texts(&self) -> Vec<&'a str> {
        let compares = |token: &str| EQUALITIES.contains(&token) || RANKINGS.contains(&token);
        let after = self.after_not();
        let mut others = match at(after, 0) {
            "in" => Vec::from_iter(listed(&after[1..])),
            "between" => {
                let and = after.iter().position(|token| token == "and");
                vec![at(after, 1), and.map_or("", |and| at(after, and + 1))]
            }
            "is" if at(after, 1) == "not" => vec![at(after, 2)],
            "when" if back(self.before, 0) != "case" => Vec::new(),
            operator if compares(operator) => vec![at(after, 1)],
            _ => Vec::new(),
        };
        if compares(back(self.before, 0)) && back(self.before, 0) != "when" {
            others.push(back(self.before, 1));
        }
        others.into_iter().filter_map(text_of).collect()
    }

    fn is_ranked_against_a_number(&self) -> bool {
        let is_a_number = |token: &str| token.parse::<u64>().is_ok();
        let after = self.after_not();
        let ranks_the_next = RANKINGS.contains(&at(after, 0)) || at(after, 0) == "between";
        (ranks_the_next && is_a_number(at(after, 1)))
            || (RANKINGS.contains(&back(self.before, 0)) && is_a_number(back(self.before, 1)))
    }

    /// As in `where not paused`, or `paused = true`.
    fn is_a_flag(&self) -> bool {
        let is_an_operand = back(self.before, 1) == "is" || (1..5).any(|place| back(self.before, place) == "between");
        let stands_alone =
            BEFORE_A_CONDITION.contains(&back(self.before, 0)) && AFTER_A_CONDITION.contains(&at(self.after, 0));
        let equals_a_flag = EQUALITIES.contains(&at(self.after, 0)) && ["true", "false"].contains(&at(self.after, 1));
        (stands_alone && !is_an_operand) || equals_a_flag
    }
}

/// The first token of each item in the brackets that the tokens begin with. A subquery has none.
fn listed(tokens: &[String]) -> impl Iterator<Item = &str> {
    let mut place = 0;
    std::iter::from_fn(move || {
        let is_over = place > 0 && at(tokens, place) != ",";
        place += 2;
        (!is_over).then(|| at(tokens, place - 1))
    })
}

fn length_of_brackets(tokens: &[String]) -> usize {
    let mut depth = 0;
    let closes = |token: &String| {
        depth += i32::from(token == "(") - i32::from(token == ")");
        depth == 0
    };
    tokens.iter().position(closes).map_or(tokens.len(), |end| end + 1)
}

fn at(tokens: &[String], place: usize) -> &str {
    tokens.get(place).map_or("", String::as_str)
}

fn back(tokens: &[String], place: usize) -> &str {
    tokens.iter().nth_back(place).map_or("", String::as_str)
}

fn text_of(token: &str) -> Option<&str> {
    token.strip_prefix('\'')?.strip_suffix('\'')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(r#type: Type, sql: &str) -> Option<String> {
        let statement = Statement::new(sql);
        let checked = statement
            .check_column(&Column::new("x", r#type), Owner::Any)
            .and(statement.check_calls());
        checked.err().map(|error| error.to_string())
    }

    #[test]
    fn a_comparison_that_would_give_wrong_rows_is_refused() {
        for (r#type, sql, advice) in [
            (Type::Quantity, "p.X >= '9Gi'", "quantity('9Gi')"),
            (Type::Quantity, "x >\n '9Gi'", "quantity('9Gi')"),
            (Type::Quantity, "x not between 0 and '9Gi'", "quantity('9Gi')"),
            (Type::Quantity, "having sum(p.x) > '4'", "quantity('4')"),
            (Type::Boolean, "-- what's off\n\"x\"='True'", "write true"),
            (Type::Boolean, "'True' = p.x", "write true"),
            (Type::Boolean, "x like 'true'", "write true"),
            (Type::Boolean, "case x when 'False' then 1 end", "write false"),
            (Type::Text, "x in ('n1', '<none>')", "IS NULL"),
            (Type::Text, "x is not '<none>'", "IS NULL"),
            (Type::Text, "where x < 1", "cast(x as real)"),
            (Type::Text, "where not x", "x = 'True'"),
            (Type::Text, "where x = true", "x = 'True'"),
            (Type::Any, "version(trim(x)) < '1.31'", "version('1.31')"),
            (Type::Any, "'1Gi' < max(quantity(x))", "quantity('1Gi')"),
        ] {
            assert!(refusal(r#type, sql).is_some_and(|said| said.ends_with(advice)), "{sql}");
        }
    }

    #[test]
    fn any_other_is_left_alone() {
        for sql in [
            "x > quantity('9Gi')",
            "x in (quantity('1'), 2)",
            "max = '1'",
            "x ->> '1'",
            "object ->> '$.x' = '1'",
            "x = 'large' /* x = '1' */",
            "case when a then x when '1' = b then 2 end",
        ] {
            assert_eq!(refusal(Type::Quantity, sql), None, "{sql}");
        }
        for sql in [
            "where not x = 'a'",
            "where a between b and x",
            "where a is not x",
            "order by x",
        ] {
            assert_eq!(refusal(Type::Text, sql), None, "{sql}");
        }
    }
}
