//! The flattened parameters of the query protocols, and paging.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::wire::Fault;

pub struct Params(pub BTreeMap<String, String>);

impl Params {
    pub fn parse(body: &str) -> Self {
        Self(serde_urlencoded::from_str(body).unwrap_or_default())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str, Fault> {
        self.get(name).filter(|value| !value.is_empty()).ok_or_else(|| missing(name))
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>, Fault> {
        let parse = |value: &str| {
            value.parse().map_err(|_| Fault::invalid(format!("Value {value:?} at '{name}' is not valid")))
        };
        self.get(name).map(parse).transpose()
    }

    pub fn required_parsed<T: FromStr>(&self, name: &str) -> Result<T, Fault> {
        self.parsed(name)?.ok_or_else(|| missing(name))
    }

    /// The values of `name.1`, `name.2` and so on.
    pub fn list(&self, name: &str) -> Vec<&str> {
        (1..).map_while(|index| self.get(&format!("{name}.{index}"))).collect()
    }

    /// The structure whose fields are `name.*`.
    pub fn nested(&self, name: &str) -> Option<Self> {
        let prefix = format!("{name}.");
        let fields =
            self.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.to_owned(), value.clone())));
        Some(Self(fields.collect())).filter(|nested| !nested.0.is_empty())
    }

    pub fn structures(&self, name: &str) -> Vec<Self> {
        (1..).map_while(|index| self.nested(&format!("{name}.{index}"))).collect()
    }
}

fn missing(name: &str) -> Fault {
    Fault::invalid(format!(
        "1 validation error detected: Value null at '{name}' failed to satisfy constraint: Member must not be null"
    ))
}

/// Keeps the items that match any value of every filter. `test` gets an item, a filter's name and one value.
pub fn apply_filters<T>(
    items: &mut Vec<T>,
    filters: &[Params],
    values: &str,
    test: impl Fn(&T, &str, &str) -> bool,
) -> Result<(), Fault> {
    for filter in filters {
        let (name, values) = (filter.required("Name")?, filter.list(values));
        items.retain(|item| values.iter().any(|value| test(item, name, value)));
    }
    Ok(())
}

/// Refuses a filter that is not known, even when there is nothing to filter. A name ending in `:` is a prefix.
pub fn check_filters(filters: &[Params], known: &[&str]) -> Result<(), Fault> {
    for filter in filters {
        let name = filter.required("Name")?;
        if !known.iter().any(|&known| name == known || (known.ends_with(':') && name.starts_with(known))) {
            return Err(Fault::invalid(format!(
                "The filter '{name}' is invalid; the test bed knows {}",
                known.join(", ")
            )));
        }
    }
    Ok(())
}

pub struct Paging {
    pub size_parameter: &'static str,
    pub default: usize,
    pub allowed: std::ops::RangeInclusive<usize>,
}

impl Paging {
    /// One page and the token for the next. A token names an item, so that changes to the list skip nothing.
    pub fn page<T>(
        &self,
        mut items: Vec<T>,
        params: &Params,
        cap: Option<usize>,
        key: impl Fn(&T) -> &str,
    ) -> Result<(Vec<T>, Option<String>), Fault> {
        let asked = params.parsed(self.size_parameter)?;
        if asked.is_some_and(|size| !self.allowed.contains(&size)) {
            let (least, most) = self.allowed.clone().into_inner();
            return Err(Fault::invalid(format!("{} must be between {least} and {most}", self.size_parameter)));
        }
        if let Some(token) = params.get("NextToken") {
            let first = token
                .strip_prefix("from:")
                .ok_or_else(|| Fault::new(400, "InvalidNextToken", "The token is not valid."))?;
            let start = items
                .iter()
                .position(|item| key(item) == first)
                .or_else(|| items.iter().position(|item| key(item) > first));
            items.drain(..start.unwrap_or(items.len()));
        }
        let size = asked.unwrap_or(self.default).min(cap.unwrap_or(usize::MAX));
        let next = items.get(size).map(|item| format!("from:{}", key(item)));
        items.truncate(size);
        Ok((items, next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_resumes_even_if_its_first_item_has_gone() {
        let paging = Paging { size_parameter: "MaxRecords", default: 2, allowed: 1..=100 };
        let page = |items, query: &str| paging.page(items, &Params::parse(query), None, |item: &&str| item).unwrap();
        assert_eq!(page(vec!["a", "b", "c", "d"], ""), (vec!["a", "b"], Some("from:c".into())));
        assert_eq!(page(vec!["b", "d"], "NextToken=from%3Ac"), (vec!["d"], None));
    }

    #[test]
    fn filters_are_all_of_any() {
        let filters = Params::parse("F.1.Name=0&F.1.V.1=a&F.1.V.2=b&F.2.Name=1&F.2.V.1=x").structures("F");
        let mut items = vec![["a", "x"], ["b", "x"], ["a", "y"], ["c", "x"]];
        apply_filters(&mut items, &filters, "V", |item, name, value| item[usize::from(name == "1")] == value).unwrap();
        assert_eq!(items, [["a", "x"], ["b", "x"]]);
    }
}
